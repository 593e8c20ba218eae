#include "device/log_reader.h"

#include <set>

#include "runtime/diagnosis/failures.h"

namespace hexane::device {
namespace {

bool mentions(std::string_view line, std::initializer_list<std::string_view> words) {
  const std::string text = lowercase(line);
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != text.npos; });
}

std::string cited(size_t number, std::string_view line) {
  constexpr size_t kMostCited = 300;
  return formatted("line {}: {}", number, line.substr(0, kMostCited));
}

bool is_about_npu(std::string_view text) {
  return mentions(text, {"qnn", "htp", "dsp", "fastrpc", "skel", "hexagon", "ggml"});
}

// Logcat gives a level in one of two ways.
bool is_error_line(std::string_view line) {
  constexpr size_t kPrefix = 40;
  const std::string start = " " + std::string(line.substr(0, kPrefix));
  return mentions(line, {"error", "fail", "fatal", "<e>"}) ||
         std::ranges::any_of(std::array{" E ", " F ", " E/", " F/"},
                             [&](const char* level) { return start.find(level) != start.npos; });
}

Finding unknown(Finding::Severity severity, std::string_view words, const std::string& line) {
  return {severity, formatted("{} ({})", words, line),
          "log more, as with `adb logcat` or QNN's verbose level, and run `hexane doctor` on the device"};
}

}  // namespace

// A logcat holds every app's errors. So where some lines name the NPU's software, a bare number elsewhere is no sign.
Findings explain_log(std::string_view log) {
  using enum Finding::Severity;
  if (log.find_first_not_of(" \r\n") == log.npos) fail("it is empty");
  if (log.substr(0, 4).find('\0') != log.npos) fail("it is UTF-16, or no text; save it as UTF-8");
  const bool names_npu = is_about_npu(log);
  Findings causes;
  Findings symptoms;
  std::set<const Failure*> seen;
  std::string first_error;  // that is not known, and comes before all that are
  std::string other_error;
  for (size_t number = 1; !log.empty(); ++number) {
    std::string_view line = log.substr(0, log.find('\n'));
    log.remove_prefix(std::min(line.size() + 1, log.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const bool is_near = !names_npu || is_about_npu(line);
    const Failure* failure = failure_in(line, is_near);
    std::string& error = is_near ? first_error : other_error;
    if (failure == nullptr && seen.empty() && error.empty() && is_error_line(line)) error = cited(number, line);
    if (failure == nullptr || !seen.insert(failure).second) continue;
    (failure->kind == Failure::Kind::kSymptom ? symptoms : causes)
        .push_back({kError, formatted("{} ({})", failure->cause, cited(number, line)), std::string(failure->remedy)});
  }
  if (causes.empty() && !first_error.empty()) causes.push_back(unknown(kError, "the cause is unknown", first_error));
  std::ranges::move(symptoms, std::back_inserter(causes));
  for (size_t i = 1; i < causes.size(); ++i) causes[i].severity = kWarning;
  if (!causes.empty()) return causes;
  if (other_error.empty()) return {{kOk, "the log shows no error"}};
  return {unknown(kWarning, "no error names the NPU, and the cause of the first other one is unknown", other_error)};
}

}  // namespace hexane::device
