#include "runtime/engines/driver.h"

#include <mutex>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/native.h"
#include "runtime/diagnosis/failures.h"

namespace hexane {
namespace {

using fastrpc::Capability;

#ifdef _WIN32
constexpr const char* kDriverName = "libcdsprpc.dll";
#else
constexpr const char* kDriverName = "libcdsprpc.so";
#endif
constexpr const char* kDriverService = "qcnspmcdm";

std::string cause(int error) {
  if (fastrpc::process_is_gone(error)) return "the DSP process keeps dying or being restarted; see the kernel's log";
  if (error == fastrpc::kNoMemory || error == fastrpc::on_dsp(fastrpc::kNoMemory)) return "the DSP is out of memory";
  const Failure* failure = diagnose(std::array{formatted("{:#x}", static_cast<uint32_t>(error))});
  return failure != nullptr ? formatted("{}; {}", failure->cause, failure->remedy) : "the cause is not known";
}

}  // namespace

// Drivers are never destroyed, since a static destructor may still close a model.
const Driver* Driver::local() {
  static const Driver* const driver = []() -> const Driver* {
    try {
      return new Driver(native::driver_folder(kDriverService) / kDriverName);
    } catch (const Error& error) {
      log::debug("no NPU on this machine: {}", error.what());
      return nullptr;
    }
  }();
  return driver;
}

const Driver& Driver::of(Device::Kind kind) {
  if (kind == Device::Kind::kLocal) {
    if (local() == nullptr) {
      fail(
          "{} cannot be loaded, so this machine has no NPU within reach; use {} or host, or in an Android "
          "app declare it with uses-native-library",
          kDriverName, option_text("device", "sim"));
    }
    return *local();
  }
  static const Driver& simulator = *new Driver([] {
    local();  // first, since the loader would take the simulator for it from now on
    const std::optional<Path> path = find_installed(Path("sim") / kDriverName);
    if (!path)
      fail("the simulator (sim/{}) is not installed; set HEXANE_LIBRARY_DIR or use {}", kDriverName,
           option_text("device", "host"));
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

void put_on_dsp_path(const Path& folder) {
  if (text_of(folder).find(';') != std::string::npos)
    fail("the DSP cannot load from {}, since ';' separates the folders of its path; rename it", text_of(folder));
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // The driver reads the first of these that is set.
  const char* variable = native::variable("DSP_LIBRARY_PATH") ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH";
  const std::optional<std::string> old = environment(variable);
  const std::string entry = ';' + text_of(folder) + ';';
  std::string rest = old ? ';' + *old + ';' : ";";
  const size_t at = rest.find(entry);
  if (at == 0) return;
  if (at != rest.npos) rest.erase(at, entry.size() - 1);  // or engines that take turns would lengthen it without end
  rest.pop_back();
  native::set_variable(variable, text_of(folder) + rest);
}

}  // namespace hexane
