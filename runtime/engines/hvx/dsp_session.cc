#include "runtime/engines/hvx/dsp_session.h"

#include <algorithm>
#include <array>

#include "runtime/soc/architecture.h"

namespace hexane::hvx {
namespace {

constexpr uint32_t kPageBytes = 4096;

Bytes argument(const auto& message) { return bytes_of(std::span(&message, 1)); }

// The chip to simulate; all zeros for a real device.
sim::Chip simulated_chip(const Device& device) {
  if (device.kind != Device::Kind::kSim) return {};
  const int contexts = static_cast<int>(device.soc.speed().hvx_contexts.value);
  return {static_cast<uint32_t>(device.soc.required_arch()), device.soc.vtcm_mb() * kMegabyte,
          static_cast<uint32_t>(std::max(contexts, device.threads))};
}

[[noreturn]] void refuse_skel() { fail("the skel is from another release of Hexane; install the matching one"); }

bool is_dma_off() {
  const std::string setting = environment("HEXANE_DMA").value_or("on");
  if (setting != "on" && setting != "off") fail("HEXANE_DMA is '{}'; set it to on or off", setting);
  return setting == "off";
}

}  // namespace

SharedBuffer::SharedBuffer(DspSession& session, uint32_t size)
    : mapping{wire::kNoMapping, wire::ceil_div(std::max(size, 1U), kPageBytes) * kPageBytes},
      data(static_cast<uint8_t*>(
          session.driver.rpcmem_alloc(fastrpc::kSystemHeap, fastrpc::kCachedMemory, mapping.size))),
      session_(session) {
  if (data == nullptr) fail("cannot allocate {} of memory to share with the DSP", format_bytes(size));
  mapping.fd = session.driver.rpcmem_to_fd(data);
}

SharedBuffer::~SharedBuffer() {
  session_.unmap(*this);
  session_.driver.rpcmem_free(data);
}

std::shared_ptr<DspSession> DspSession::of(const Device& device) {
  // Never destroyed, since a static destructor may still close a model.
  static auto& [list_mutex, all] = *new std::pair<std::mutex, std::list<DspSession>>;
  const sim::Chip chip = simulated_chip(device);
  std::unique_lock list_lock(list_mutex);
  const auto found = std::ranges::find(all, chip, &DspSession::chip_);
  DspSession& session = found != all.end() ? *found : all.emplace_back(Driver::of(device.kind), chip);
  list_lock.unlock();

  const std::lock_guard lock(session.mutex_);
  ++session.holders_;
  return {&session, [](DspSession* held) {
            const std::lock_guard last_lock(held->mutex_);
            if (--held->holders_ == 0) held->close();
          }};
}

void DspSession::open() {
  if (dma_ == Dma::kOff) dma_ = Dma::kUntested;
  if (is_dma_off()) dma_ = Dma::kOff;
  open_skel();
  if (dma_ == Dma::kOff || dma_ == Dma::kFailed) return;
  test_dma();
  if (dma_ != Dma::kFailed) return;
  close();  // the process is dead, or its DMA engine is in no known state
  open_skel();
}

// Opens the skel for the architecture that the device reports, in an unsigned process.
void DspSession::open_skel() {
  static std::mutex mutex;  // the emulated chip and the search path belong to the whole process
  const std::lock_guard lock(mutex);
  if (chip_ != sim::Chip{}) driver.hexane_sim_set_chip(&chip_);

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
  handle_ = handle;
}

void DspSession::test_dma() {
  using enum wire::DmaTest;
  const SharedBuffer buffer(*this, wire::kDmaTestBytes);
  std::fill_n(buffer.data, wire::kDmaTestBytes, 0);
  map(buffer);
  wire::DmaTest result{};
  const int error = call(wire::kTestDma, {argument(buffer.mapping), argument(result)});
  if (error == fastrpc::on_dsp(fastrpc::kUnsupported)) refuse_skel();
  // Where DMA has worked before, the DSP died of something else.
  const bool is_fatal = fastrpc::process_is_gone(error) && dma_ != Dma::kWorks;
  if (!is_fatal) driver.check(error, "test DMA");

  if (!is_fatal && (result == kPassed || result == kNoVtcm)) {
    dma_ = result == kPassed ? Dma::kWorks : Dma::kUntested;
    return;
  }
  dma_ = Dma::kFailed;
  log::note("a test of DMA {}, so language models run without it, more slowly; HEXANE_DMA=off skips the test",
            is_fatal           ? "killed the DSP process"
            : result == kStuck ? "never finished"
                               : "copied wrongly");
}

void DspSession::close() {
  if (!handle_) return;
  while (!mapped_.empty()) unmap(*mapped_.front());
  call(wire::kStop);
  driver.remote_handle64_close(*handle_);
  handle_.reset();
  slots_.clear();
}

int DspSession::call(uint32_t scalars, const Arguments& buffers) const {
  std::array<fastrpc::Argument, std::tuple_size_v<Arguments>> arguments{};
  std::ranges::transform(buffers, arguments.begin(), [](Bytes bytes) {
    return fastrpc::Argument{.buffer = {const_cast<uint8_t*>(bytes.data()), bytes.size()}};
  });
  return driver.remote_handle64_invoke(*handle_, scalars, arguments.data());
}

uint32_t DspSession::load(const Program& program) {
  if (const auto found = slots_.find(&program); found != slots_.end()) return found->second;
  const wire::Load load{.slot = ++last_slot_, .bounds = program.bounds};
  wire::Report report{};
  const int error = call(wire::kLoad, {argument(load), bytes_of(program.commands), argument(report)});
  if (error == fastrpc::on_dsp(fastrpc::kUnsupported) || report.status == wire::Report::kOtherProtocol) refuse_skel();
  driver.check(error, "load the model");
  if (report.status != wire::Report::kDone) refuse_command(program, report.command);
  return slots_[&program] = load.slot;
}

void DspSession::unload(const Program& program) {
  const std::lock_guard lock(mutex_);
  if (const auto slot = slots_.extract(&program)) call(wire::kUnload, {argument(slot.mapped())});
}

int32_t DspSession::map(const SharedBuffer& buffer) {
  const auto [fd, size] = buffer.mapping;
  if (const auto found = std::ranges::find(mapped_, &buffer); found != mapped_.end()) {
    mapped_.splice(mapped_.end(), mapped_, found);
    return fd;
  }
  // Evict the least recently used mapping. One program's buffers all fit, so none that this call needs is evicted.
  static_assert(wire::kEndOfConstants - wire::kSpill <= wire::kMaxMappings);
  if (mapped_.size() == wire::kMaxMappings) unmap(*mapped_.front());

  const std::string action = formatted("map {} on the DSP", format_bytes(size));
  driver.check(driver.fastrpc_mmap(fastrpc::kComputeDomain, fd, buffer.data, 0, size, fastrpc::kMapOnDemand), action);
  mapped_.push_back(&buffer);
  try {
    driver.check(call(wire::kAttach, {argument(buffer.mapping), Bytes(buffer.data, size)}), action);
  } catch (const Error&) {
    unmap(buffer);
    throw;
  }
  return fd;
}

void DspSession::unmap(const SharedBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  if (mapped_.remove(&buffer) == 0) return;
  call(wire::kDetach, {argument(buffer.mapping)});
  driver.fastrpc_munmap(fastrpc::kComputeDomain, buffer.mapping.fd, buffer.data, buffer.mapping.size);
}

wire::Report DspSession::run(wire::Request request, Processor::Buffers buffers, const Call& given, CallCost& cost) {
  using Position = wire::RunArguments;
  wire::Report report{};
  Arguments arguments;
  arguments[Position::kRequest] = argument(request);
  arguments[Position::kInput] = buffers.input;
  arguments[Position::kOldState] = given.old_state;
  arguments[Position::kOutput] = buffers.output;
  arguments[Position::kNewState] = given.new_state;
  arguments[Position::kReport] = argument(report);
  arguments[Position::kTimings] = bytes_of(cost.timings);
  for (size_t i = 0; i < given.frames.size(); ++i) {
    arguments[Position::kFirstFrame + i] = given.frames[i].bytes;
    request.frames[i] = given.frames[i].layout;
  }
  request.step = given.step;
  if (given.urgency.deadline) {
    const auto left = std::chrono::ceil<std::chrono::microseconds>(*given.urgency.deadline - Urgency::Clock::now());
    request.microseconds = std::clamp<int64_t>(left.count(), 1, UINT32_MAX);
  }
  driver.check(call(wire::kRun, arguments), "run the model");
  if (driver.hexane_sim_packets != nullptr) cost.packets = driver.hexane_sim_packets(*handle_);
  if (dma_ == Dma::kUntested && report.got_vtcm != 0) {
    while (!mapped_.empty()) unmap(*mapped_.front());  // which flushes what the DSP wrote, for DMA to see
    test_dma();
  }
  return report;
}

}  // namespace hexane::hvx
