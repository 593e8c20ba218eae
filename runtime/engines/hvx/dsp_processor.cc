// The host's end of dsp/wire/protocol.h.
#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <utility>

#include "dsp/wire/protocol.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/engines/driver.h"
#include "runtime/engines/hvx/processor.h"
#include "runtime/soc/architecture.h"

namespace hexane::hvx {
namespace {

fastrpc::Argument argument(const void* data, size_t size) { return {.buffer = {const_cast<void*>(data), size}}; }

constexpr size_t kMaxArguments = 5;

// Opens the skel for the architecture that the device reports, in an unsigned process.
fastrpc::Handle open_skel(const Driver& driver, const Device& device) {
  static std::mutex mutex;  // the emulated chip and the search path belong to the whole process
  const std::lock_guard lock(mutex);
  if (device.kind == Device::Kind::kSim) {
    constexpr int kSimulatedHvxContexts = 4;
    const sim::Chip chip{static_cast<uint32_t>(device.soc.required_arch()), device.soc.vtcm_mb() * kMegabyte,
                         static_cast<uint32_t>(std::max(kSimulatedHvxContexts, device.threads))};
    driver.hexane_sim_set_chip(&chip);
  }

  const int reported = driver.arch();
  const int version = architecture_for(reported).version;
  if (version != reported) log::note("this device is v{}; the v{} kernels run on it", reported, version);
  const std::string name = skel_name(version);
  if (const std::optional<Path> skel = find_installed(name)) put_on_dsp_path(skel->parent_path());

  fastrpc::UnsignedModules request{fastrpc::kComputeDomain, 1};
  const int error = driver.remote_session_control(request.kRequest, &request, sizeof(request));
  // That error means another library in this process opened the domain first.
  if (error != fastrpc::kAlreadyLoaded) driver.check(error, "ask for an unsigned DSP process");

  fastrpc::Handle handle = 0;
  const std::string uri = formatted("file:///{}?hexane_invoke&_modver=1.0&_dom=cdsp", name);
  driver.check(driver.remote_handle64_open(uri.c_str(), &handle), formatted("load {}", name));
  return handle;
}

// An open handle to the skel.
class Skel {
 public:
  explicit Skel(const Device& device) : driver(Driver::of(device.kind)), handle(open_skel(driver, device)) {}
  Skel(const Skel&) = delete;
  ~Skel() {
    call(wire::kStop);
    driver.remote_handle64_close(handle);
  }

  int call(uint32_t scalars, std::array<fastrpc::Argument, kMaxArguments> arguments = {}) const {
    return driver.remote_handle64_invoke(handle, scalars, arguments.data());
  }

  const Driver& driver;
  const fastrpc::Handle handle;
};

// Memory that the DSP reaches without a copy: as an argument of a call or, once attached, by its fd. It is the host's,
// so it outlives the DSP's process.
class SharedBuffer {
 public:
  SharedBuffer(const Driver& driver, uint32_t size) : driver_(driver) {
    constexpr uint32_t kPageBytes = 4096;
    mapping_.size = wire::ceil_div(std::max(size, 1U), kPageBytes) * kPageBytes;
    data_ = static_cast<uint8_t*>(driver.rpcmem_alloc(fastrpc::kSystemHeap, fastrpc::kCachedMemory, mapping_.size));
    if (data_ == nullptr) fail("cannot allocate {} of memory to share with the DSP", format_bytes(size));
  }
  SharedBuffer(const SharedBuffer&) = delete;
  ~SharedBuffer() {
    detach();
    driver_.rpcmem_free(data_);
  }

  // Maps the buffer on the DSP. The host must not write to it afterwards.
  void attach(const Skel& skel) try {
    if (skel_ != nullptr) return;
    const std::string action = formatted("map {} on the DSP", format_bytes(size()));
    mapping_.fd = driver_.rpcmem_to_fd(data_);
    driver_.check(driver_.fastrpc_mmap(fastrpc::kComputeDomain, fd(), data_, 0, size(), fastrpc::kMapOnDemand), action);
    skel_ = &skel;
    driver_.check(skel.call(wire::kAttach, {argument(&mapping_, sizeof(mapping_)), argument(data_, size())}), action);
  } catch (const Error&) {
    detach();
    throw;
  }

  void detach() {
    if (skel_ == nullptr) return;
    std::exchange(skel_, nullptr)->call(wire::kDetach, {argument(&mapping_, sizeof(mapping_))});
    driver_.fastrpc_munmap(fastrpc::kComputeDomain, fd(), data_, size());
  }

  uint8_t* data() const { return data_; }
  uint32_t size() const { return mapping_.size; }
  int32_t fd() const { return mapping_.fd; }

 private:
  const Driver& driver_;
  const Skel* skel_ = nullptr;  // while it is attached
  uint8_t* data_;
  wire::Mapping mapping_{wire::kNoMapping, 0};
};

class DspProcessor;

// A new DSP process starts only once every handle to the dead one is closed, so whoever finds it dead disconnects all.
struct Connections {
  std::shared_mutex restart;  // shared by whoever uses a connection
  std::mutex list;
  std::set<DspProcessor*> open;
};

// Never destroyed: a static destructor may still close a model.
Connections& connections() {
  static auto* const all = new Connections;
  return *all;
}

class DspProcessor : public Processor {
 public:
  explicit DspProcessor(const Device& device) : device_(device), driver_(Driver::of(device.kind)) {}

  ~DspProcessor() override {
    const std::shared_lock lock(connections().restart);
    disconnect();
  }

  std::span<uint8_t> allocate(uint32_t bytes) override {
    uint8_t* data = nullptr;
    when_connected([&] {
      auto buffer = std::make_unique<SharedBuffer>(driver_, bytes);
      data = buffer->data();
      constants_[data] = std::move(buffer);
    });
    return {data, bytes};
  }

  void load(uint32_t slot, const Program& program) override {
    programs_.erase(slot);
    when_connected([&] {
      for (uint32_t buffer = wire::kSpill; buffer < wire::kFirstConstants; ++buffer) {
        if (program.bounds.bytes[buffer] > 0) reserve(buffer, program.bounds.bytes[buffer]);
      }
      on_dsp_.erase(slot);
      provide(slot, program);
    });
    programs_[slot] = program;
    prepare(slot, {});
  }

  Buffers prepare(uint32_t slot, wire::Step step) override {
    const wire::Bounds& bounds = programs_.at(slot).bounds;
    return {reserve(wire::kInput, bounds.bytes[wire::kInput]),
            reserve(wire::kOutput, bounds.bytes_of(wire::kOutput, step.logits))};
  }

  Measurement run(uint32_t slot, wire::Step step, bool measure) override {
    const Program& program = programs_.at(slot);
    Measurement result;
    when_connected([&] {
      if (program.bounds.bytes[wire::kFirstState] > 0 && step.position > 0 && lost_state_) throw CacheLost();
      provide(slot, program);
      result = call(slot, program, step, measure);
      lost_state_ = false;
    });
    return result;
  }

 private:
  using Shared = std::unique_ptr<SharedBuffer>;

  // Runs `body`, and once more if the DSP restarts under it.
  void when_connected(const auto& body) {
    for (bool is_retry = false;; is_retry = true) {
      try {
        const std::shared_lock lock(connections().restart);
        connect();
        return body();
      } catch (const DspGone& error) {
        disconnect_all();
        if (is_retry) throw;
        log::debug("{}", error.what());
        log::note("the DSP restarted; loading the model again");
      }
    }
  }

  void connect() {
    if (skel_) return;
    try {
      skel_.emplace(device_);
    } catch (const DspGone&) {
      failed_to_connect_ = true;
      throw;
    }
    const std::lock_guard lock(connections().list);
    connections().open.insert(this);
  }

  void disconnect() {
    for_each_mapping([](SharedBuffer& buffer) { buffer.detach(); });
    skel_.reset();
    on_dsp_.clear();
    lost_state_ = true;
    const std::lock_guard lock(connections().list);
    connections().open.erase(this);
  }

  void disconnect_all() {
    const std::unique_lock lock(connections().restart);
    if (!skel_ && !std::exchange(failed_to_connect_, false)) return;  // another thread has disconnected them
    for (DspProcessor* other : std::set(connections().open)) {
      if (&other->driver_ == &driver_) other->disconnect();
    }
  }

  void for_each_mapping(const std::function<void(SharedBuffer&)>& visit) {
    for (const auto& [source, buffer] : constants_) visit(*buffer);
    for (const Shared& buffer : std::span(buffers_).subspan(wire::kSpill)) {
      if (buffer) visit(*buffer);
    }
  }

  // Maps the buffers and loads the program on the DSP, unless that has been done since it last started.
  void provide(uint32_t slot, const Program& program) {
    for_each_mapping([&](SharedBuffer& buffer) { buffer.attach(*skel_); });
    if (on_dsp_.contains(slot)) return;
    const wire::Load load{.slot = slot, .bounds = program.bounds};
    wire::Report report{};
    const int error = skel_->call(
        wire::kLoad, {argument(&load, sizeof(load)), argument(program.commands.data(), program.commands.size_bytes()),
                      argument(&report, sizeof(report))});
    if (error == fastrpc::on_dsp(fastrpc::kUnsupported) || report.status == wire::Report::kOtherProtocol)
      fail("the skel is from another release of Hexane; install the matching one");
    driver_.check(error, "load the model");
    if (report.status != wire::Report::kDone) refuse_command(program, report.command);
    on_dsp_.insert(slot);
  }

  Measurement call(uint32_t slot, const Program& program, wire::Step step, bool measure) {
    wire::Request request{.slot = slot, .threads = static_cast<uint32_t>(device_.threads), .step = step};
    std::ranges::fill(request.fds, wire::kNoMapping);
    for (uint32_t buffer = wire::kSpill; buffer < wire::kFirstConstants; ++buffer) {
      if (buffers_[buffer]) request.fds[buffer] = buffers_[buffer]->fd();
    }
    for (size_t i = 0; i < program.constants.size(); ++i) {
      request.fds[wire::kFirstConstants + i] = constants_.at(program.constants[i].data())->fd();
    }

    wire::Report report{};
    Measurement result{.timings = std::vector<wire::Timing>(measure ? program.commands.size() * wire::kMaxThreads : 0)};
    const auto [input, output] = prepare(slot, step);
    const int error =
        skel_->call(wire::kRun, {argument(&request, sizeof(request)), argument(input.data(), input.size()),
                                 argument(output.data(), output.size()), argument(&report, sizeof(report)),
                                 argument(result.timings.data(), bytes_of(result.timings).size())});
    driver_.check(error, "run the model");
    if (report.status == wire::Report::kNoHvx) fail("the DSP granted no HVX context");
    if (report.status != wire::Report::kDone) refuse_step(program, step);
    const uint32_t vtcm_bytes = program.bounds.bytes[wire::kVtcm];
    if (vtcm_bytes > 0 && report.got_vtcm == 0 && !std::exchange(warned_of_vtcm_, true))
      log::note("the DSP did not grant {} of VTCM, so the model runs from DDR, more slowly", format_bytes(vtcm_bytes));

    result.threads = static_cast<int>(report.threads);
    if (report.cycles > 0)
      result.nanoseconds_per_cycle =
          1e3 * static_cast<double>(report.microseconds) / static_cast<double>(report.cycles);
    if (driver_.hexane_sim_packets != nullptr) result.packets = driver_.hexane_sim_packets(skel_->handle);
    return result;
  }

  std::span<uint8_t> reserve(uint32_t number, uint32_t size) {
    Shared& buffer = buffers_[number];
    if (buffer && size > buffer->size()) buffer.reset();  // first, so that the two never take memory together
    if (!buffer) buffer = std::make_unique<SharedBuffer>(driver_, size);
    return {buffer->data(), size};
  }

  const Device device_;
  const Driver& driver_;
  std::optional<Skel> skel_;
  std::map<const uint8_t*, Shared> constants_;
  Shared buffers_[wire::kFirstConstants];  // none for VTCM; those from kSpill on stay mapped
  std::map<uint32_t, Program> programs_;
  std::set<uint32_t> on_dsp_;  // the slots that have been loaded since the DSP started
  bool lost_state_ = false;
  bool failed_to_connect_ = false;
  bool warned_of_vtcm_ = false;
};

}  // namespace

std::unique_ptr<Processor> make_dsp_processor(const Device& device) { return std::make_unique<DspProcessor>(device); }

}  // namespace hexane::hvx
