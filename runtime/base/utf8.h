// UTF-8 that may be invalid. A byte that belongs to no character counts as a character of its own.
#pragma once

#include <string>
#include <string_view>

namespace hexane {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// A stray byte's code is this plus its value.
constexpr char32_t kStrayByte = 0x110000;

struct Character {
  char32_t code;
  size_t size;
};

// The text must not be empty.
inline Character first_character(std::string_view text) {
  const char32_t lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const Character stray{kStrayByte + lead, 1};
  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || size > text.size()) return stray;
  char32_t code = lead & (0x7fU >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return stray;
    code = code << 6 | (byte & 0x3f);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  return overlong || code >= kStrayByte || (code >= 0xd800 && code < 0xe000) ? stray : Character{code, size};
}

inline Character last_character(std::string_view text) {
  for (size_t size = 2; size <= 4 && size <= text.size(); ++size) {
    const Character character = first_character(text.substr(text.size() - size));
    if (character.size == size) return character;
  }
  return first_character(text.substr(text.size() - 1));
}

inline void append_character(std::string& text, char32_t code) {
  if (code < 0x80 || code >= kStrayByte) return text.push_back(static_cast<char>(code));
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xff80 >> more | code >> 6 * more));
  for (int i = more - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3f)));
}

// Unicode's White_Space.
inline bool is_space(char32_t code) {
  return (code >= 0x2000 && code <= 0x200a) ||
         std::u32string_view(U"\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000").find(code) !=
             std::string::npos;
}

std::string_view strip_left(std::string_view text, auto unwanted) {
  while (!text.empty() && unwanted(first_character(text).code)) text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view strip_right(std::string_view text, auto unwanted) {
  while (!text.empty() && unwanted(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

}  // namespace hexane
