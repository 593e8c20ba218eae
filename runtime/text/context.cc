#include "runtime/text/context.h"

#include <utility>

#include "runtime/base/error.h"

namespace hexane::llm {
namespace {

const index::LanguageModelT& language_model_of(const Package& package) {
  if (!package.index().language_model)
    fail(Code::kUsage, "the package was compiled from {}, which is no language model", package.index().source_name);
  return *package.index().language_model;
}

}  // namespace

Context::Context(Session& session)
    : session_(session),
      model_(language_model_of(session.package())),
      tokenizer_blob_(session.package().read_blob(model_.vocabulary)),
      tokenizer_(tokenizer_blob_),
      vocabulary_(session.package().index().methods[0]->outputs[0]->shape.back()) {
  held_.reserve(capacity());
  logits_.reserve((guesses() + 1) * vocabulary_);
}

size_t Context::guesses() const {
  if (model_.mode != index::Mode::Lookahead) return 0;
  const Package& package = session_.package();
  return package.index().methods[package.find_method("decode")]->inputs[0]->shape[1] - 1;
}

std::vector<Token> Context::encode_plain(std::string_view text) const {
  std::vector<Token> tokens = tokenizer_.encode(text);
  const std::optional<Token> start = tokenizer_.start_token();
  if (start && (tokens.empty() || tokens.front() != *start)) tokens.insert(tokens.begin(), *start);
  return tokens;
}

void Context::require_room(size_t tokens, std::string_view what) const {
  if (tokens > capacity()) {
    fail("{} takes {} tokens, but the package's context holds {}; shorten it, or compile with a larger --max-seq-len",
         what, tokens, capacity());
  }
}

size_t Context::evaluate(std::span<const Token> text, const Evaluation& evaluation) {
  require_room(text.size(), "the text");
  for (const Token token : text) {
    if (token < 0 || static_cast<size_t>(token) >= vocabulary_)
      fail(Code::kUsage, "there is no token {}; the model has {}", token, vocabulary_);
  }
  size_t first_wanted = text.size() - std::min(evaluation.logits, text.size());
  const size_t shared = cached(text.first(first_wanted));
  held_.resize(shared);
  size_t lost_at = 0;
  while (held_.size() < text.size() && evaluation.goes_on()) {
    const size_t start = held_.size();
    const size_t end = std::min(start + session_.most_tokens(), text.size());
    const size_t first_row = std::clamp(first_wanted, start, end);
    Executable::Step step{text.subspan(start, end - start), static_cast<uint32_t>(start),
                          static_cast<uint32_t>(end - first_row), evaluation.profile};
    if (evaluation.trace) {
      step.visit = std::bind_front(
          evaluation.trace, std::cref(*session_.target().plans[session_.method_for(end - start)]->partitions[0]));
    }
    try {
      session_.step(step, logits_);
    } catch (const CacheLost&) {
      held_.clear();
      // Values that have been traced cannot be taken back, and it must get further each time.
      if (evaluation.trace || start <= std::exchange(lost_at, start)) throw;
      first_wanted = std::max(first_wanted, start);
      continue;
    }
    if (logits_.size() != step.logits * vocabulary_) fail("the package's logits are not as it says; compile it again");
    held_.insert(held_.end(), step.tokens.begin(), step.tokens.end());
    for (size_t row = 0; row < step.logits; ++row)
      evaluation.visit(first_row + row, std::span(logits_).subspan(row * vocabulary_, vocabulary_));
  }
  return held_.size() - std::min(shared, held_.size());
}

std::vector<float> Context::all_logits(std::span<const Token> text) {
  std::vector<float> rows;
  evaluate(text, {text.size(), [&](size_t, auto row) { rows.insert(rows.end(), row.begin(), row.end()); }});
  return rows;
}

}  // namespace hexane::llm
