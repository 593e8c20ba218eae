#pragma once

#include <string>
#include <string_view>

namespace hexane::llm {

// What SentencePiece writes for a space.
constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

inline std::string marks_to_spaces(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find(kSpaceMark)) != text.npos; text.remove_prefix(at + kSpaceMark.size())) {
    result.append(text, 0, at).push_back(' ');
  }
  return result.append(text);
}

}  // namespace hexane::llm
