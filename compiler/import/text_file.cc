#include "compiler/import/text_file.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/utf8.h"

namespace hexane {

std::string read_text(const Path& path) {
  const MappedFile file(path);
  std::string_view saved = file.text();
  if (saved.find('\0') != saved.npos) fail("{} is not UTF-8 text; save it as that", path.string());
  if (saved.starts_with(kByteOrderMark)) saved.remove_prefix(kByteOrderMark.size());
  for (std::string_view rest = saved; !rest.empty(); rest.remove_prefix(first_character(rest).size)) {
    if (first_character(rest).code < kStrayByte) continue;
    fail("line {} of {} is not UTF-8 text; save it as that",
         1 + std::ranges::count(saved.substr(0, saved.size() - rest.size()), '\n'), path.string());
  }
  std::string text;
  for (char before = 0; const char c : saved) {
    if (c != '\n' || before != '\r') text += c == '\r' ? '\n' : c;
    before = c;
  }
  return text;
}

std::string without_blanks(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return std::string(text.substr(std::min(text.size(), text.find_first_not_of(" \t\r\n"))));
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    lines.push_back(without_blanks(line));
  }
  return lines;
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string shown(text.substr(0, kLongest));
  for (char& letter : shown) letter = letter >= ' ' && letter <= '~' ? letter : '?';
  return text.size() > kLongest ? shown + "..." : shown;
}

}  // namespace hexane
