// The host's end of dsp/wire/protocol.h.
#include <algorithm>
#include <map>
#include <utility>

#include "dsp/wire/protocol.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/engines/hvx/driver.h"
#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {
namespace {

fastrpc::Argument argument(const void* data, size_t size) { return {.buffer = {const_cast<void*>(data), size}}; }

// An open handle to the skel.
class Skel {
 public:
  explicit Skel(const Device& device) : driver(Driver::of(device.kind)), handle(driver.open_skel(device)) {}
  Skel(const Skel&) = delete;
  ~Skel() {
    call(wire::kStop);
    driver.remote_handle64_close(handle);
  }

  int call(uint32_t scalars, std::vector<fastrpc::Argument> arguments = {}) const {
    return driver.remote_handle64_invoke(handle, scalars, arguments.data());
  }

  const Driver& driver;
  const fastrpc::Handle handle;
};

// Memory that the DSP reaches without a copy: as an argument of a call or, once attached, by its fd.
class SharedBuffer {
 public:
  SharedBuffer(const Skel& skel, uint32_t size) : skel_(skel) {
    constexpr uint32_t kPageBytes = 4096;
    mapping_.size = wire::ceil_div(std::max(size, 1U), kPageBytes) * kPageBytes;
    data_ =
        static_cast<uint8_t*>(skel.driver.rpcmem_alloc(fastrpc::kSystemHeap, fastrpc::kCachedMemory, mapping_.size));
    if (data_ == nullptr) fail("cannot allocate {} of memory to share with the DSP", format_bytes(size));
  }
  SharedBuffer(const SharedBuffer&) = delete;
  ~SharedBuffer() {
    if (mapping_.fd != wire::kNoMapping) {
      skel_.call(wire::kDetach, {argument(&mapping_, sizeof(mapping_))});
      skel_.driver.fastrpc_munmap(fastrpc::kComputeDomain, mapping_.fd, data_, mapping_.size);
    }
    skel_.driver.rpcmem_free(data_);
  }

  // The host must not write to it afterwards.
  void attach() {
    const Driver& driver = skel_.driver;
    const std::string action = formatted("map {} on the DSP", format_bytes(size()));
    const int fd = driver.rpcmem_to_fd(data_);
    driver.check(driver.fastrpc_mmap(fastrpc::kComputeDomain, fd, data_, 0, size(), fastrpc::kMapOnDemand), action);
    mapping_.fd = fd;
    driver.check(skel_.call(wire::kAttach, {argument(&mapping_, sizeof(mapping_)), argument(data_, size())}), action);
  }

  uint8_t* data() const { return data_; }
  uint32_t size() const { return mapping_.size; }
  int32_t fd() const { return mapping_.fd; }

 private:
  const Skel& skel_;
  uint8_t* data_;
  wire::Mapping mapping_{wire::kNoMapping, 0};
};

class DspProcessor : public Processor {
 public:
  explicit DspProcessor(const Device& device) : skel_(device), threads_(device.threads) {}

  Buffers prepare(const Program& program) override {
    for (const Bytes constants : program.constants) {
      if (!constants_.contains(constants.data())) constants_[constants.data()] = attached(constants.size(), constants);
    }
    grow(spill_, program.spill_bytes);
    for (size_t i = 0; i < program.state_bytes.size(); ++i) grow(state_[i], program.state_bytes[i]);
    return {reserve(input_, program.input_bytes), reserve(output_, program.output_bytes)};
  }

  Measurement run(const Program& program, bool measure) override {
    wire::Request request{.threads = threads_, .vtcm_bytes = program.vtcm_bytes, .step = program.step};
    std::ranges::fill(request.fds, wire::kNoMapping);
    if (spill_) request.fds[wire::kSpill] = spill_->fd();
    for (size_t i = 0; i < std::size(state_); ++i) {
      if (state_[i]) request.fds[wire::kFirstState + i] = state_[i]->fd();
    }
    for (size_t i = 0; i < program.constants.size(); ++i) {
      request.fds[wire::kFirstConstants + i] = constants_.at(program.constants[i].data())->fd();
    }

    wire::Report report{};
    Measurement result{.counts = std::vector<uint32_t>(measure ? program.commands.size() * wire::kMaxThreads : 0)};
    const int error = skel_.call(
        wire::kRun,
        {argument(&request, sizeof(request)), argument(program.commands.data(), program.commands.size_bytes()),
         argument(input_->data(), program.input_bytes), argument(output_->data(), program.output_bytes),
         argument(&report, sizeof(report)), argument(result.counts.data(), bytes_of(result.counts).size())});
    skel_.driver.check(error, "run the model");
    check(report, program);

    result.threads = static_cast<int>(report.threads);
    if (skel_.driver.hexane_sim_packets != nullptr) result.packets = skel_.driver.hexane_sim_packets(skel_.handle);
    return result;
  }

 private:
  using Shared = std::unique_ptr<SharedBuffer>;

  static uint32_t size_of(const Shared& buffer) { return buffer ? buffer->size() : 0; }

  Shared attached(uint32_t size, Bytes contents) const {
    auto buffer = std::make_unique<SharedBuffer>(skel_, size);
    std::ranges::copy(contents, buffer->data());
    buffer->attach();
    return buffer;
  }

  void grow(Shared& buffer, uint32_t size) const {
    if (size <= size_of(buffer)) return;
    buffer.reset();
    buffer = attached(size, {});
  }

  std::span<uint8_t> reserve(Shared& buffer, uint32_t size) const {
    if (!buffer || size > buffer->size()) buffer = std::make_unique<SharedBuffer>(skel_, size);
    return {buffer->data(), size};
  }

  void check(const wire::Report& report, const Program& program) {
    if (report.status == wire::Report::kBadCommand) refuse_command(program, report.command);
    if (report.status == wire::Report::kNoHvx) fail("the DSP granted no HVX context");
    if (report.status != wire::Report::kDone)
      fail("the skel is from another release of Hexane; install the matching one");
    if (program.vtcm_bytes > 0 && report.got_vtcm == 0 && !std::exchange(warned_of_vtcm_, true)) {
      log::note("the DSP did not grant {} of VTCM, so the model runs from DDR, more slowly",
                format_bytes(program.vtcm_bytes));
    }
  }

  Skel skel_;
  uint32_t threads_;
  std::map<const uint8_t*, Shared> constants_;
  Shared spill_;
  Shared state_[wire::kFirstConstants - wire::kFirstState];
  Shared input_;
  Shared output_;
  bool warned_of_vtcm_ = false;
};

}  // namespace

std::unique_ptr<Processor> make_dsp_processor(const Device& device) { return std::make_unique<DspProcessor>(device); }

}  // namespace hexane::hvx
