#include "runtime/session/device.h"

#include <fstream>

#include "dsp/wire/program.h"
#include "runtime/base/error.h"
#include "runtime/engines/hvx/driver.h"

namespace hexane {
namespace {

using Kind = Device::Kind;

Kind choose_kind(const std::string& name) {
  if (name.empty()) return hvx::Driver::local() != nullptr ? Kind::kLocal : Kind::kSim;
  for (const Kind kind : {Kind::kSim, Kind::kHost, Kind::kLocal}) {
    if (lowercase(name) == name_of(kind)) return kind;
  }
  fail(Code::kUsage, "unknown device '{}'; use sim, host or local", name);
}

// The table gives the chip's name, but what the driver reports beats the table.
Soc detect(const SocTable& table) {
  int soc_id = -1;
  std::ifstream("/sys/devices/soc0/soc_id") >> soc_id;
  const Soc* listed = table.find_by_soc_id(soc_id);
  Soc soc = listed != nullptr ? *listed : Soc{};
  const hvx::Driver& driver = hvx::Driver::of(Kind::kLocal);
  soc.arch = driver.arch();
  if (const std::optional<int> vtcm_mb = driver.vtcm_mb()) soc.known_vtcm_mb = vtcm_mb;
  return soc;
}

// From the package rather than the table, so that one built with an SoC file runs without that file.
Soc soc_of(const index::TargetT& target) {
  return {.name = target.soc, .arch = target.arch, .known_vtcm_mb = target.vtcm_mb};
}

}  // namespace

const char* name_of(Kind kind) { return kind == Kind::kSim ? "sim" : kind == Kind::kHost ? "host" : "local"; }

Device choose_device(const DeviceOptions& options, const index::IndexT& index) {
  if (options.threads < 0 || options.threads > static_cast<int>(wire::kMaxThreads)) {
    fail(Code::kUsage, "{} threads were asked for; use 1 to {}, or 0 for all", options.threads, wire::kMaxThreads);
  }
  const Kind kind = choose_kind(options.device);
  const SocTable table(options.soc_file);
  if (kind == Kind::kLocal) {
    if (!options.soc.empty()) fail(Code::kUsage, "--soc chooses the chip to emulate, so it needs --device sim or host");
    return {kind, detect(table), options.threads};
  }
  return {kind, options.soc.empty() ? soc_of(*index.targets.front()) : table.find(options.soc), options.threads};
}

}  // namespace hexane
