#include "sim/settings.h"

#include <charconv>
#include <cstdlib>
#include <map>
#include <sstream>

#include "sim/failure.h"
#include "sim/protocol.h"

namespace hexane::sim {
namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

uint32_t number(const char* name, const char* otherwise, uint32_t min, uint32_t max) {
  const std::string text = variable(name, otherwise);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != 0 || value < min || value > max) {
    throw Failure(fastrpc::kBadParameter, "{} is \"{}\"; set it to a number from {} to {}.", name, text, min, max);
  }
  return value;
}

}  // namespace

Chip chip_from_environment() {
  return {.arch = number("HEXANE_SIM_ARCH", "68", 60, 99),
          .vtcm_bytes = number("HEXANE_SIM_VTCM_MB", "8", 0, 1024) << 20,
          .hvx_contexts = number("HEXANE_SIM_HVX_CONTEXTS", "4", 1, 255)};
}

std::string qemu_command() { return variable("HEXANE_QEMU", "qemu-hexagon"); }

bool is_lenient() { return variable("HEXANE_SIM_LENIENT", "0") == "1"; }

uint32_t injected_faults() {
  static const std::map<std::string, Fault> known = {
      {"small-vtcm", kSmallVtcm},   {"no-vtcm", kNoVtcm}, {"busy-vtcm", kBusyVtcm}, {"no-power", kNoPower},
      {"open-domain", kOpenDomain}, {"no-dma", kNoDma},   {"bad-dma", kBadDma},     {"dma-faults", kDmaFaults}};
  uint32_t faults = 0;
  std::istringstream names(variable("HEXANE_SIM_FAULTS", ""));
  for (std::string name; std::getline(names, name, ',');) {
    if (!known.contains(name)) {
      throw Failure(
          fastrpc::kBadParameter,
          "HEXANE_SIM_FAULTS has \"{}\"; it takes small-vtcm, no-vtcm, busy-vtcm, no-power, open-domain, no-dma, "
          "bad-dma and dma-faults.",
          name);
    }
    faults |= known.at(name);
  }
  return faults;
}

std::filesystem::path find_skel(const std::string& name) {
  const char* source = std::getenv("DSP_LIBRARY_PATH") != nullptr ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH";
  std::istringstream folders(variable(source, ""));
  for (std::string folder; std::getline(folders, folder, ';');) {
    std::filesystem::path path = std::filesystem::path(folder) / name;
    std::error_code unreadable;
    if (!folder.empty() && std::filesystem::is_regular_file(path, unreadable)) return path;
  }
  throw Failure(fastrpc::on_dsp(fastrpc::kUnableToLoad),
                R"({} is not on {} ("{}"); add its folder to DSP_LIBRARY_PATH, with ";" between folders.)", name,
                source, folders.str());
}

}  // namespace hexane::sim
