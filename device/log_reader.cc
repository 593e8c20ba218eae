#include "device/log_reader.h"

#include <set>
#include <utility>

#include "runtime/base/utf8.h"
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

// A serial console leaves a few stray bytes in a log, so it is their share of each block that counts.
void check_is_text(std::string_view log, size_t block_bytes, bool must_be_utf8) {
  constexpr size_t kBytesPerStray = 8;
  const size_t most = std::min(block_bytes, log.size()) / kBytesPerStray;
  for (size_t at = 0, block = 0, strays = 0; at < log.size();) {
    const auto [code, size] = first_character(log.substr(at));
    if (std::exchange(block, at / block_bytes) != at / block_bytes) strays = 0;
    strays += (code < ' ' && (code < '\a' || code > '\r') && code != '\x1b') || (must_be_utf8 && code >= kStrayByte);
    if (strays > most) {
      fail(
          "it is not UTF-8 text, near byte {}; unpack it if it is an archive, and if it is UTF-16, as PowerShell "
          "writes, save it as UTF-8",
          at);
    }
    at += size;
  }
}

// Works on overlapping chunks, since a bug report is too large to copy.
bool names_npu_anywhere(std::string_view log) {
  constexpr size_t kPart = 1 << 16, kOverlap = 16;
  for (size_t at = 0; at < log.size(); at += kPart) {
    if (is_about_npu(log.substr(at, kPart + kOverlap))) return true;
  }
  return false;
}

Finding unknown(Finding::Severity severity, std::string_view words, const std::string& line) {
  return {severity, formatted("{} ({})", words, line),
          "log more, as with `adb logcat` or QNN's verbose level, and run `hexane doctor` on the device"};
}

}  // namespace

// A logcat holds every app's errors. So where some lines name the NPU's software, a bare number elsewhere is no sign.
Findings explain_log(std::string_view log) {
  using enum Finding::Severity;
  constexpr size_t kStart = 4096, kLine = 64;
  if (log.starts_with(kByteOrderMark)) log.remove_prefix(kByteOrderMark.size());
  if (log.find_first_not_of(" \t\r\n") == log.npos) fail("it is empty");
  check_is_text(log.substr(0, kStart), kStart, /*must_be_utf8=*/false);
  const bool names_npu = names_npu_anywhere(log);
  Findings causes;
  Findings symptoms;
  std::set<const Failure*> seen;
  std::string first_error;  // that is not known, and comes before all that are
  std::string other_error;
  std::string_view rest = log;
  for (size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const bool is_near = !names_npu || is_about_npu(line);
    const Failure* failure = failure_in(line, is_near);
    std::string& error = is_near ? first_error : other_error;
    if (failure == nullptr && seen.empty() && error.empty() && is_error_line(line)) error = cited(number, line);
    if (failure == nullptr || !seen.insert(failure).second) continue;
    (failure->kind == Failure::Kind::kSymptom ? symptoms : causes)
        .push_back({kError, formatted("{} ({})", failure->cause, cited(number, line)), failure->remedy});
  }
  if (causes.empty() && !first_error.empty()) causes.push_back(unknown(kError, "the cause is unknown", first_error));
  std::ranges::move(symptoms, std::back_inserter(causes));
  for (size_t i = 1; i < causes.size(); ++i) causes[i].severity = kWarning;
  if (!causes.empty()) return causes;
  if (!other_error.empty())
    return {unknown(kWarning, "no error names the NPU, and the cause of the first other one is unknown", other_error)};
  check_is_text(log, kLine, /*must_be_utf8=*/true);  // what cannot be read may hold any error
  return {{kOk, "the log shows no error"}};
}

}  // namespace hexane::device
