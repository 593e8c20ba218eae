#include "compiler/formats/labels.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace hexane {

std::vector<std::string> read_lines(const Path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const MappedFile file(path);
  std::string_view text = file.text();
  if (text.find('\0') != text.npos) fail("{} is not UTF-8 text; save it as that", path.string());
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(text.size(), line.size() + (text.substr(line.size()).starts_with("\r\n") ? 2 : 1)));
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

}  // namespace hexane
