// Formatting and parsing text, for messages above all.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace hexane {

// fmt's implementation is compiled once, behind this function, and so linked statically.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

// Not called `format`, which argument-dependent lookup would confuse with fmt's and the standard's.
template <typename... Arguments>
std::string formatted(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

template <typename Projection = std::identity>
std::string join(const auto& items, std::string_view separator = ", ", Projection project = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += formatted("{}{}", before, std::invoke(project, item));
    before = separator;
  }
  return text;
}

std::string lowercase(std::string_view text);

// Parses a decimal integer. None unless it is the whole text, and fits the type.
template <typename Integer>
std::optional<Integer> whole_number(std::string_view text) {
  Integer number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc{} && result.ptr == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Replaces C0 and C1 control characters and Unicode's line separators, except those in `kept`.
std::string replace_controls(std::string_view text, char replacement, std::string_view kept = "");

// Makes text safe for a terminal or a log, where a name from a file could otherwise forge a line or move the cursor.
std::string one_line(std::string_view text);

// How a message names one of the caller's options: "soc=SA8295", as the C and Python APIs have it, unless a program
// with flags has set its own spelling, before it started any threads.
using OptionSpelling = std::string (*)(std::string_view name, std::string_view value);
std::string option_text(std::string_view name, std::string_view value = {});
void set_option_spelling(OptionSpelling spelling);

// "2.51.0" for "v2.51.0.260929181845"; empty if the text has no version.
std::string short_version(std::string_view build);

// Compares versions by their major and minor numbers only.
bool is_older(std::string_view version, std::string_view other);

// "1 file", "2 files"
inline std::string plural(size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// "12.5 MB", in units of 1024.
std::string format_bytes(uint64_t bytes);

}  // namespace hexane
