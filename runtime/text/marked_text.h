// A text that knows which of its bytes a user wrote. Those stay text: no special token is made of them.
#pragma once

#include <string>
#include <string_view>

namespace hexane::llm {

struct MarkedText {
  static constexpr char kTrusted = 't';
  static constexpr char kUntrusted = 'u';

  MarkedText() = default;
  MarkedText(std::string_view whole, char mark) { append(whole, mark); }

  void append(std::string_view more, char mark) {
    text += more;
    marks.append(more.size(), mark);
  }

  std::string text;
  std::string marks;  // one for each byte
};

}  // namespace hexane::llm
