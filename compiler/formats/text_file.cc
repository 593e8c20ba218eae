#include "compiler/formats/text_file.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/llm/utf8.h"

namespace hexane {

std::string read_text(const Path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const MappedFile file(path);
  std::string_view saved = file.text();
  if (saved.find('\0') != saved.npos) fail("{} is not UTF-8 text; save it as that", path.string());
  if (saved.starts_with(kByteOrderMark)) saved.remove_prefix(kByteOrderMark.size());
  for (std::string_view rest = saved; !rest.empty(); rest.remove_prefix(llm::first_character(rest).size)) {
    if (llm::first_character(rest).code < llm::kStrayByte) continue;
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

std::vector<std::string> read_lines(const Path& path) {
  const std::string whole = read_text(path);
  std::vector<std::string> lines;
  for (std::string_view text = whole; !text.empty();) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    lines.emplace_back(line.substr(std::min(line.size(), line.find_first_not_of(" \t"))));
  }
  return lines;
}

std::vector<std::string> read_labels(const Path& path) {
  std::vector<std::string> labels = read_lines(path);
  std::erase(labels, "");
  return labels;
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string shown(text.substr(0, kLongest));
  for (char& letter : shown) letter = letter >= ' ' && letter <= '~' ? letter : '?';
  return text.size() > kLongest ? shown + "..." : shown;
}

}  // namespace hexane
