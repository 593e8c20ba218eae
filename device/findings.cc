#include "device/findings.h"

#include "runtime/base/library.h"

namespace hexane::device {

using enum Finding::Severity;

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

std::vector<Path> dsp_path() {
  const std::string text = environment("DSP_LIBRARY_PATH").value_or(environment("ADSP_LIBRARY_PATH").value_or(""));
  std::vector<Path> folders;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(';', start), text.size());
    if (end > start) folders.push_back(path_of(text.substr(start, end - start)));
  }
  return folders;
}

// Hexane puts its own skel first on the path, but another program that inherits the path would load the other copy.
void check_copies(const Path& skel, Findings& findings) {
  for (const Path& folder : dsp_path()) {
    const Path other = folder / skel.filename();
    if (!std::filesystem::exists(other) || MappedFile(other).text() == MappedFile(skel).text()) continue;
    findings.push_back(
        {kWarning, formatted("{} differs from {}", other.string(), skel.string()), "remove the stale one"});
  }
}

}  // namespace hexane::device
