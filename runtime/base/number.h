#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hexane {

// None unless all of the text is a decimal number that the type holds.
template <typename Integer>
std::optional<Integer> whole_number(std::string_view text) {
  Integer number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc{} && result.ptr == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace hexane
