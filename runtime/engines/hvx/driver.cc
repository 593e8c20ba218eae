#include "runtime/engines/hvx/driver.h"

#include <algorithm>
#include <mutex>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/native.h"
#include "runtime/diagnosis/failures.h"
#include "runtime/engines/dsp_path.h"
#include "runtime/soc/architecture.h"

namespace hexane::hvx {
namespace {

using fastrpc::Capability;

#ifdef _WIN32
constexpr const char* kDriverName = "libcdsprpc.dll";
#else
constexpr const char* kDriverName = "libcdsprpc.so";
#endif
constexpr const char* kDriverService = "qcnspmcdm";
constexpr int kSimulatedHvxContexts = 4;

std::string cause(int error) {
  if (fastrpc::process_is_gone(error)) return "the DSP process keeps dying or being restarted; see the kernel's log";
  if (error == fastrpc::kNoMemory || error == fastrpc::on_dsp(fastrpc::kNoMemory)) return "the DSP is out of memory";
  const Failure* failure = diagnose(std::array{formatted("{:#x}", static_cast<uint32_t>(error))});
  return failure != nullptr ? formatted("{}; {}", failure->cause, failure->remedy) : "the cause is not known";
}

}  // namespace

const Driver* Driver::local() {
  static const std::unique_ptr<const Driver> driver = []() -> std::unique_ptr<const Driver> {
    try {
      return std::unique_ptr<const Driver>(new Driver(native::driver_folder(kDriverService) / kDriverName));
    } catch (const Error& error) {
      log::debug("no NPU on this machine: {}", error.what());
      return nullptr;
    }
  }();
  return driver.get();
}

const Driver& Driver::of(Device::Kind kind) {
  if (kind == Device::Kind::kLocal) {
    if (local() == nullptr) {
      fail(
          "{} cannot be loaded, so this machine has no NPU within reach; use --device sim or host, or in an Android "
          "app declare it with uses-native-library",
          kDriverName);
    }
    return *local();
  }
  static const Driver simulator([] {
    const std::optional<Path> path = find_installed(Path("sim") / kDriverName);
    if (!path)
      fail("the simulator (sim/{}) is not installed; set HEXANE_LIBRARY_DIR or use --device host", kDriverName);
    return *path;
  }());
  return simulator;
}

std::optional<uint32_t> Driver::capability(Capability::Attribute attribute) const {
  Capability query{fastrpc::kComputeDomain, attribute, 0};
  if (remote_handle_control(Capability::kRequest, &query, sizeof(query)) != 0 || query.value == 0) return std::nullopt;
  return query.value;
}

int Driver::arch() const {
  const std::optional<uint32_t> value = capability(Capability::kArchitecture);
  if (!value) fail("the DSP driver does not report an architecture; check that this user may open its device node");
  return (*value >> 4 & 0xf) * 10 + (*value & 0xf);
}

std::optional<int> Driver::vtcm_mb() const {
  const std::optional<uint32_t> page_bytes = capability(Capability::kVtcmPageBytes);
  if (!page_bytes) return std::nullopt;
  return uint64_t{*page_bytes} * capability(Capability::kVtcmPages).value_or(1) / kMegabyte;
}

fastrpc::Handle Driver::open_skel(const Device& device) const {
  static std::mutex mutex;  // the emulated chip and the search path belong to the whole process
  const std::lock_guard lock(mutex);
  if (device.kind == Device::Kind::kSim) {
    const sim::Chip chip{static_cast<uint32_t>(device.soc.required_arch()), device.soc.vtcm_mb() * kMegabyte,
                         static_cast<uint32_t>(std::max(kSimulatedHvxContexts, device.threads))};
    hexane_sim_set_chip(&chip);
  }

  const int reported = arch();
  const int version = architecture_for(reported).version;
  if (version != reported) log::note("this device is v{}; the v{} kernels run on it", reported, version);
  const std::string name = skel_name(version);
  if (const std::optional<Path> skel = find_installed(name)) put_on_dsp_path(skel->parent_path());

  fastrpc::UnsignedModules request{fastrpc::kComputeDomain, 1};
  const int error = remote_session_control(request.kRequest, &request, sizeof(request));
  // That error means another library in this process opened the domain first.
  if (error != fastrpc::kAlreadyLoaded) check(error, "ask for an unsigned DSP process");

  fastrpc::Handle handle = 0;
  check(remote_handle64_open(formatted("file:///{}?hexane_invoke&_modver=1.0&_dom=cdsp", name).c_str(), &handle),
        formatted("load {}", name));
  return handle;
}

void Driver::check(int error, std::string_view action) const {
  const std::string_view simulated = hexane_sim_last_error != nullptr ? hexane_sim_last_error() : "";
  if (error == 0) {
    if (!simulated.empty()) log::debug("simulator: {}", simulated);
    return;
  }
  const Error failure(Code::kFailed, formatted("cannot {}: {} (FastRPC error {:#x})", action,
                                               simulated.empty() ? cause(error) : std::string(simulated),
                                               static_cast<uint32_t>(error)));
  if (fastrpc::process_is_gone(error)) throw DspGone(failure);
  throw Error(failure);
}

}  // namespace hexane::hvx
