#include "compiler/formats/labels.h"

#include "runtime/base/error.h"

namespace hexane {

std::vector<std::string> read_labels(const Path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const MappedFile file(path);
  std::string_view text = file.text();
  if (text.find('\0') != text.npos) fail("{} is not UTF-8 text; save it as that, a label to a line", path.string());
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> labels;
  for (size_t start = 0; (start = text.find_first_not_of(" \t\r\n", start)) != text.npos;) {
    const std::string_view line = text.substr(start, text.find_first_of("\r\n", start) - start);
    labels.emplace_back(line.substr(0, line.find_last_not_of(" \t") + 1));
    start += line.size();
  }
  return labels;
}

}  // namespace hexane
