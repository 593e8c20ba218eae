#include "compiler/pipeline/texts.h"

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

TextTrace trace_text(llm::Context& context, std::span<const llm::Token> tokens,
                     const std::function<bool(const std::string&)>& is_wanted) {
  TextTrace traced;
  llm::Context::Evaluation evaluation{tokens.size()};
  evaluation.trace = [&](const index::PartitionT& partition, uint32_t id, const Tensor& rows) {
    const std::string& name = partition.values[id]->name;
    if (is_wanted(name)) std::ranges::copy(rows.values<float>(), std::back_inserter(traced[name]));
  };
  context.evaluate(tokens, evaluation);
  return traced;
}

}  // namespace hexane
