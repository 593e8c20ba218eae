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

// The most tokens that one step of the method takes.
size_t tokens_of(const std::unique_ptr<index::MethodT>& method) { return method->inputs[0]->shape[1]; }

// The smallest method that takes this many tokens. For one that is too small, the difference wraps to a huge number.
size_t method_for(const List<index::MethodT>& methods, size_t tokens) {
  return std::ranges::min_element(methods, {}, [&](const auto& method) { return tokens_of(method) - tokens; }) -
         methods.begin();
}

}  // namespace

Context::Context(Session& session, bool whole_head)
    : session_(session),
      whole_head_(whole_head),
      model_(language_model_of(session.package())),
      tokenizer_blob_(session.package().read_blob(model_.vocabulary)),
      tokenizer_(tokenizer_blob_),
      vocab_size_(session.package().index().methods[0]->outputs[0]->shape.back()),
      history_(model_, session.target()) {
  prefix_.reserve(capacity());
  logits_.reserve((draft_tokens() + 1) * vocab_size_);
}

size_t Context::draft_tokens() const {
  if (model_.mode != index::Mode::Lookahead) return 0;
  const Package& package = session_.package();
  return tokens_of(package.index().methods[package.find_method("decode")]) - 1;
}

// Recurrent state may first have to catch up with drafts that were accepted. And drafts must not make a text long.
size_t Context::draft_tokens(std::span<const Token> text) const {
  const size_t behind = text.size() - 1 - history_.reachable(cached(text.first(text.size() - 1)));
  const size_t count = draft_tokens() - std::min(draft_tokens(), behind);
  return is_long(text.size()) == is_long(text.size() + count) ? count : model_.short_context - text.size();
}

void Context::assume(std::span<const Token> text) {
  prefix_.assign(text.begin(), text.end());
  is_long_ = is_long(text.size());
  history_.assume(text.size());
}

void Context::resume(std::span<const Token> text, size_t first_wanted) {
  if (std::exchange(is_long_, is_long(text.size())) != is_long(text.size())) prefix_.clear();
  const size_t shared = cached(text.first(first_wanted));
  prefix_.resize(history_.go_back(shared));
  if (first_wanted + 1 < text.size()) history_.keep(History::kBeforeDrafts, first_wanted + 1);
  const bool is_prompt = first_wanted < text.size() && first_wanted - prefix_.size() > draft_tokens();
  if (!model_.is_recurrent || !is_prompt) return;

  // In a prompt, later ones are likely to differ from the end of a message on, or from where this one did.
  size_t first_end = 0;
  size_t last_end = first_wanted;
  for (size_t end = 1; end <= first_wanted; ++end) {
    if (!tokenizer_.ends(text[end - 1])) continue;
    last_end = end;
    if (first_end == 0) first_end = end;
  }
  history_.keep(History::kEndOfPrompt, last_end);
  if (prefix_.empty()) history_.keep(History::kSharedStart, std::max(first_end, shared));
}

std::vector<Token> Context::encode_plain(std::string_view text) const {
  std::vector<Token> tokens = tokenizer_.encode(text);
  const std::optional<Token> start = tokenizer_.start_token();
  if (start && (tokens.empty() || tokens.front() != *start)) tokens.insert(tokens.begin(), *start);
  return tokens;
}

void Context::require_room(size_t tokens, std::string_view what) const {
  if (tokens > capacity()) {
    fail("{} takes {} tokens, but the package's context holds {}; shorten it, or compile with a larger {}", what,
         tokens, capacity(), option_text("max_seq_len"));
  }
}

size_t Context::evaluate(std::span<const Token> text, const Evaluation& evaluation) {
  require_room(text.size(), "the text");
  for (const Token token : text) {
    if (token < 0 || static_cast<size_t>(token) >= vocab_size_)
      fail(Code::kUsage, "there is no token {}; the model has {}", token, vocab_size_);
  }
  size_t first_wanted = text.size() - std::min(evaluation.logits, text.size());
  resume(text, first_wanted);
  const size_t shared = prefix_.size();
  const List<index::MethodT>& methods = session_.package().index().methods;
  const size_t max_step = tokens_of(*std::ranges::max_element(methods, {}, tokens_of));
  const Observer observer{evaluation.trace};
  size_t lost_at = 0;
  while (prefix_.size() < text.size() && evaluation.keep_going()) {
    const History::Step step = history_.begin(std::min(prefix_.size() + max_step, text.size()));
    const auto [start, end, slots] = step;
    const size_t first_row = std::clamp(first_wanted, start, end);
    const std::span tokens = text.subspan(start, end - start);
    logits_.resize((end - first_row) * vocab_size_);
    // A text's first token has activation outliers, which make its state unlike those that a coarse head is fitted to.
    const bool is_coarse = evaluation.top_logits && !whole_head_ && first_row > 0;
    try {
      session_.run(method_for(methods, tokens.size()),
                   {std::array{bytes_of(tokens)}, std::array{writable_bytes_of(logits_)}},
                   {static_cast<uint32_t>(start),
                    static_cast<uint32_t>(tokens.size()),
                    static_cast<uint32_t>(end - first_row),
                    evaluation.profile,
                    evaluation.trace ? &observer : nullptr,
                    is_coarse,
                    {},
                    is_long_,
                    slots});
    } catch (const CacheLost&) {
      prefix_.clear();
      // Recompute from position 0, unless values were traced already, or this attempt got no further than the last.
      if (evaluation.trace || start <= std::exchange(lost_at, start)) throw;
      resume(text, first_wanted);
      first_wanted = std::max(first_wanted, start);
      continue;
    }
    history_.finish(step);
    prefix_.insert(prefix_.end(), tokens.begin(), tokens.end());
    for (size_t row = 0; first_row + row < end; ++row)
      evaluation.visit(first_row + row, std::span(logits_).subspan(row * vocab_size_, vocab_size_));
  }
  return prefix_.size() - std::min(shared, prefix_.size());
}

std::vector<float> Context::all_logits(std::span<const Token> text) {
  std::vector<float> rows;
  evaluate(text, {text.size(), [&](size_t, auto row) { rows.insert(rows.end(), row.begin(), row.end()); }});
  return rows;
}

}  // namespace hexane::llm
