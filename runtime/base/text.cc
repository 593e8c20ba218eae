#define FMT_HEADER_ONLY
#include "runtime/base/text.h"

#include <algorithm>
#include <cctype>

#include "runtime/base/utf8.h"

namespace hexane {
namespace {

OptionSpelling option_spelling = [](std::string_view name, std::string_view value) {
  return formatted("{}{}{}", name, value.empty() ? "" : "=", value);
};

}  // namespace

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

std::string option_text(std::string_view name, std::string_view value) { return option_spelling(name, value); }
void set_option_spelling(OptionSpelling spelling) { option_spelling = spelling; }

std::string short_version(std::string_view build) {
  if (build.starts_with('v')) build.remove_prefix(1);
  std::string version;
  for (int dots = 0; const char c : build) {
    dots += c == '.';
    if (dots == 3 || (c != '.' && (c < '0' || c > '9'))) break;
    version += c;
  }
  return version;
}

bool is_older(std::string_view version, std::string_view other) {
  const auto major_and_minor = [](std::string_view text) {
    std::pair<int, int> numbers{};
    std::from_chars(text.data(), text.data() + text.size(), numbers.first);
    text.remove_prefix(text.find('.') + 1);
    std::from_chars(text.data(), text.data() + text.size(), numbers.second);
    return numbers;
  };
  return major_and_minor(version) < major_and_minor(other);
}

std::string format_bytes(uint64_t bytes) {
  constexpr double kKilobyte = 1024;
  if (bytes < kKilobyte) return formatted("{} B", bytes);
  if (bytes < kKilobyte * kKilobyte) return formatted("{:.1f} KB", bytes / kKilobyte);
  return formatted("{:.1f} MB", bytes / kKilobyte / kKilobyte);
}

}  // namespace hexane
