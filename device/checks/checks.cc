#include "device/checks/checks.h"

#include <fstream>

#include "device/checks/self_test.h"
#include "runtime/base/library.h"
#include "runtime/engines/qnn/qairt.h"
#include "runtime/session/fit.h"
#include "runtime/session/memory.h"
#include "runtime/session/session.h"
#include "runtime/soc/architecture.h"

namespace hexane::device {
namespace {

using enum Finding::Severity;

std::vector<Path> dsp_path() {
  const std::string text = environment("DSP_LIBRARY_PATH").value_or(environment("ADSP_LIBRARY_PATH").value_or(""));
  std::vector<Path> folders;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(';', start), text.size());
    if (end > start) folders.push_back(path_of(text.substr(start, end - start)));
  }
  return folders;
}

// Android's driver asks a service for the node where it may not open it, so this is no error by itself.
void check_nodes(Findings& findings) {
  for (const char* node : {"/dev/fastrpc-cdsp", "/dev/adsprpc-smd"}) {
    std::error_code hidden;
    if (!std::filesystem::exists(node, hidden)) continue;
    findings.push_back(std::ifstream(node) ? Finding{kOk, formatted("{} may be opened", node)}
                                           : Finding{kWarning, formatted("this user may not open {}", node),
                                                     "join the group that owns it, or add a udev rule for it"});
  }
}

void check_dsp_path(Findings& findings) {
  for (const Path& folder : dsp_path()) {
    if (folder.relative_path().string().find(':') == std::string::npos) continue;
    findings.push_back({kWarning,
                        formatted("the DSP's path has '{}', whose folders are joined with ':'", folder.string()),
                        "join them with ';'"});
  }
  if (environment("DSP_LIBRARY_PATH") && environment("ADSP_LIBRARY_PATH"))
    findings.push_back({kWarning, "DSP_LIBRARY_PATH is set, so ADSP_LIBRARY_PATH is ignored", "set only one of them"});
}

// Ours goes first on the path, but another program that inherits it would load the other.
void check_copies(const Path& skel, Findings& findings) {
  for (const Path& folder : dsp_path()) {
    const Path other = folder / skel.filename();
    if (!std::filesystem::exists(other) || MappedFile(other).text() == MappedFile(skel).text()) continue;
    findings.push_back(
        {kWarning, formatted("{} differs from {}", other.string(), skel.string()), "remove the stale one"});
  }
}

void check_kernels(const Device& device, Findings& findings) {
  const std::string name = skel_name(device.soc.required_arch());
  if (const std::optional<Path> skel = find_installed(name)) check_copies(*skel, findings);
  const SelfTest test = self_test(device);
  findings.push_back({kOk, formatted("{} loads, and speaks this release's protocol", name)});
  if (!test.wrong.empty())
    fail(
        "the kernels of opcodes {} differ from their twins; install Hexane again, and if this stays report it with the "
        "chip's name",
        join(test.wrong));
  findings.push_back(
      {kOk, formatted("all {} kernels equal their twins, on {} random cases each", test.kernels, test.cases)});
}

// A stub and a skel from two releases fail with error 1008.
void check_qnn_files(const Device& device, Findings& findings) {
  const Path backend = qnn::find_libraries().backend;
  const std::string stem = formatted("QnnHtpV{}", device.soc.required_arch());
  const Path stub =
      backend.parent_path() / (backend.extension() == ".dll" ? stem + "Stub.dll" : "lib" + stem + "Stub.so");
  const Path skel = backend.parent_path() / ("lib" + stem + "Skel.so");
  const std::string version = qnn::version_in(backend);
  for (const Path& file : {stub, skel}) {
    if (std::filesystem::exists(file)) {
      const std::string own = qnn::version_in(file);
      if (!own.empty() && !version.empty() && own != version)
        findings.push_back({kError, formatted("{} is of QAIRT {}, and the backend of {}", file.string(), own, version),
                            "ship one release"});
      continue;
    }
    findings.push_back(
        {kWarning,
         formatted("{} is missing, so the device's own copy would be used, which may be of another release",
                   file.string()),
         "copy the one from the backend's release there, or compile for this chip and bundle again"});
  }
  if (std::filesystem::exists(skel)) check_copies(skel, findings);
}

void check_package(const Device& device, const Path& path, Findings& findings) {
  const Package package(path);
  findings.push_back({kOk, formatted("{} is whole", path.filename().string())});
  const Fit fit = best_fit(package.index(), device.soc);
  if (fit.target == nullptr) fail(Code::kDoesNotFit, "{} was {}", path.filename().string(), fit.remark);
  if (!fit.remark.empty()) findings.push_back({kWarning, "it was " + fit.remark});
  if (fit.target->engine == "qnn" && device.kind == Device::Kind::kLocal)
    attempt(findings, [&] { check_qnn_files(device, findings); }, kWarning);
  const Session session(package, device);
  findings.push_back({kOk, formatted("its {} target loads, and takes about {}", session.target().engine,
                                     format_bytes(memory_of(session.package(), session.target()).total()))});
}

}  // namespace

const char* name_of(Finding::Severity severity) {
  return severity == kOk ? "ok" : severity == kWarning ? "warning" : "error";
}

std::string to_text(const Finding& finding) {
  return formatted("{:<8} {}{}", name_of(finding.severity), one_line(finding.cause),
                   finding.remedy.empty() ? "" : "\n         -> " + one_line(finding.remedy));
}

std::optional<Code> outcome_of(const Findings& findings) {
  const auto first = std::ranges::find(findings, kError, &Finding::severity);
  return first != findings.end() ? std::optional(first->code) : std::nullopt;
}

bool attempt(Findings& findings, const std::function<void()>& check, Finding::Severity on_failure) try {
  check();
  return true;
} catch (const std::exception& exception) {
  const Error error = as_error(exception);
  const std::string text = error.what();
  const size_t split = text.rfind("; ");
  findings.push_back(
      {on_failure, text.substr(0, split), split != text.npos ? text.substr(split + 2) : "", error.code()});
  return false;
}

Findings check_driver() {
  Findings findings;
  check_nodes(findings);
  check_dsp_path(findings);
  attempt(findings, [&] { findings.push_back({kOk, formatted("the DSP's driver reports v{}", read_chip().arch)}); });
  return findings;
}

Findings check_device(const Device& device, const Path& package) {
  Findings findings;
  const Soc& soc = device.soc;
  const std::string chip =
      formatted("the {}chip is {}, with {} MB of VTCM", device.kind == Device::Kind::kLocal ? "" : "emulated ",
                chip_name(soc.name, soc.required_arch()), soc.vtcm_mb());
  findings.push_back(soc.name.empty() ? Finding{kWarning, chip, "to compile for it by name, add it with --soc-file"}
                                      : Finding{kOk, chip});
  if (device.kind != Device::Kind::kHost) attempt(findings, [&] { check_kernels(device, findings); });
  if (!package.empty()) attempt(findings, [&] { check_package(device, package, findings); });
  return findings;
}

Findings examine_here(const Path& path, const DeviceOptions& options) {
  const Device::Kind kind = choose_kind(options.device);
  Findings findings = kind == Device::Kind::kLocal ? check_driver() : Findings();
  if (outcome_of(findings)) return findings;
  attempt(findings, [&] {
    // With nothing to go by, the oldest architecture is emulated.
    const SocTable table(options.soc_file);
    DeviceOptions chosen = options;
    if (kind != Device::Kind::kLocal && path.empty() && chosen.soc.empty())
      chosen.soc = std::ranges::find(table.rows(), architectures().front().version, &Soc::arch)->name;
    const Device device = path.empty() ? choose_device(chosen, {}) : choose_device(chosen, Package(path).index());
    std::ranges::copy(check_device(device, path), std::back_inserter(findings));
  });
  return findings;
}

}  // namespace hexane::device
