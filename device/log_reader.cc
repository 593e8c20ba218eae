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

}  // namespace

// A logcat holds every app's errors. So where some lines name the NPU's software, a bare number elsewhere is no sign.
Findings explain_log(std::string_view log) {
  using enum Finding::Severity;
  if (log.starts_with("\xff\xfe") || log.starts_with("\xfe\xff")) fail("it is UTF-16; save it as UTF-8");
  const auto is_about_npu = [](std::string_view text) {
    return mentions(text, {"qnn", "htp", "dsp", "rpc", "skel", "hexagon", "ggml"});
  };
  const bool names_npu = is_about_npu(log);
  Findings causes;
  Findings symptoms;
  std::set<const Failure*> seen;
  std::string first_error;
  for (size_t number = 1; !log.empty(); ++number) {
    std::string_view line = log.substr(0, log.find('\n'));
    log.remove_prefix(std::min(line.size() + 1, log.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const bool is_near = !names_npu || is_about_npu(line);
    if (first_error.empty() && is_near && mentions(line, {"error", "fail", "<e>"})) first_error = cited(number, line);
    const Failure* failure = failure_in(line, is_near);
    if (failure == nullptr || !seen.insert(failure).second) continue;
    (failure->kind == Failure::Kind::kSymptom ? symptoms : causes)
        .push_back({kError, formatted("{} ({})", failure->cause, cited(number, line)), std::string(failure->remedy)});
  }
  std::ranges::move(symptoms, std::back_inserter(causes));
  for (size_t i = 1; i < causes.size(); ++i) causes[i].severity = kWarning;
  if (!causes.empty()) return causes;
  if (first_error.empty()) return {{kOk, "the log shows no error"}};
  return {{kError, formatted("the cause is unknown ({})", first_error),
           "log more, as with `adb logcat` or QNN's verbose level, and run `hexane doctor` on the device"}};
}

}  // namespace hexane::device
