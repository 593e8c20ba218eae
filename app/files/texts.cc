#include "app/files/texts.h"

#include <set>

#include "compiler/import/text_file.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/npy.h"

namespace hexane {

std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context) {
  std::vector<llm::Token> tokens;
  if (lowercase(path.extension().string()) == ".npy") {
    const MappedFile file(path);
    const Tensor ids = within(path.string(), [&] { return converted(parse_npy(file.bytes()), DataType::kInt32); });
    tokens.assign(ids.values<int32_t>().begin(), ids.values<int32_t>().end());
    if (!ids.shape().empty() && ids.shape().back() != std::ssize(tokens))
      fail("{} is {}; give the ids of one text", path.string(), to_string(ids.shape()));
  } else {
    tokens = context.encode_plain(read_text(path));
  }
  if (tokens.empty()) fail("{} has no tokens", path.string());
  return tokens;
}

std::string read_texts(const std::vector<Path>& paths) {
  std::string text;
  for (const Path& path : paths) {
    std::set<Path> files;
    if (!std::filesystem::is_directory(path)) {
      files.insert(path);
    } else {
      for (const Path& file : std::filesystem::recursive_directory_iterator(path)) {
        if (lowercase(file.extension().string()) == ".txt" && !file.filename().string().starts_with('.'))
          files.insert(file);
      }
      if (files.empty()) fail("{} holds no .txt file", path.string());
    }
    for (const Path& file : files) text += read_text(file);
  }
  return text;
}

}  // namespace hexane
