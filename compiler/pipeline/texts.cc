#include "compiler/pipeline/texts.h"

namespace hexane {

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
