#define FMT_HEADER_ONLY
#include "runtime/base/text.h"

#include <algorithm>
#include <cctype>

#include "runtime/base/utf8.h"

namespace hexane {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

std::string replace_controls(std::string_view text, char replacement, std::string_view kept) {
  std::string result;
  while (!text.empty()) {
    const auto [character, size] = first_character(text);
    const char32_t code = character % kStrayByte;  // a terminal of 8 bits obeys a lone byte
    const bool is_control = code < ' ' || (code >= 0x7f && code < 0xa0) || code == 0x2028 || code == 0x2029;
    result += is_control && kept.find(text[0]) == kept.npos ? std::string_view(&replacement, 1) : text.substr(0, size);
    text.remove_prefix(size);
  }
  return result;
}

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace(line, '\n', ' ');  // other programs' messages have several lines
  return replace_controls(line, '?');
}

std::string format_bytes(uint64_t bytes) {
  constexpr double kKilobyte = 1024;
  if (bytes < kKilobyte) return formatted("{} B", bytes);
  if (bytes < kKilobyte * kKilobyte) return formatted("{:.1f} KB", bytes / kKilobyte);
  return formatted("{:.1f} MB", bytes / kKilobyte / kKilobyte);
}

}  // namespace hexane
