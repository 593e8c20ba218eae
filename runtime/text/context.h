// A language model, and its prefix cache: the text that the engine's state is of.
#pragma once

#include <algorithm>
#include <functional>

#include "runtime/session/session.h"
#include "runtime/text/history.h"
#include "runtime/text/tokenizer.h"

namespace hexane::llm {

// A text that starts as the cached one does computes only the rest, from the last position that History can go back to.
// A session has one Context at most.
class Context {
 public:
  // Fails if the package is no language model. With `whole_head`, no evaluation uses a coarse head.
  explicit Context(Session& session, bool whole_head = false);

  const Session& session() const { return session_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  size_t capacity() const { return model_.context; }
  size_t vocab_size() const { return vocab_size_; }

  // How many draft tokens a step of speculative decoding verifies; 0 if the package does not speculate.
  size_t draft_tokens() const;
  // How many of those fit after this text, in the same step as its last token.
  size_t draft_tokens(std::span<const Token> text) const;

  // Encodes a text, with the model's start (BOS) token before it if it has one.
  std::vector<Token> encode_plain(std::string_view text) const;

  // Fails if the context cannot hold this many tokens. `what` names them in the message.
  void require_room(size_t tokens, std::string_view what) const;

  struct Evaluation {
    size_t logits = 1;  // of how many of the last tokens
    std::function<void(size_t position, std::span<const float> logits)> visit = [](auto...) {};
    std::function<bool()> keep_going = [] { return true; };  // asked before each step
    Profile* profile = nullptr;
    Observer::Visitor trace = {};
    bool top_logits = false;  // lets a coarse head pick the likely tokens, and gives the others minus infinity
  };

  // Computes the tokens of `text` that are not in the prefix cache, and caches `text`. Returns how many it computed.
  size_t evaluate(std::span<const Token> text, const Evaluation& evaluation);

  // The same, for a row of logits after each token.
  std::vector<float> all_logits(std::span<const Token> text);

  // How many of the text's first tokens are those of the prefix cache.
  size_t cached(std::span<const Token> text) const {
    return std::ranges::mismatch(prefix_, text).in1 - prefix_.begin();
  }

  // Cuts the prefix cache back to its first `kept` tokens.
  void forget(size_t kept = 0) { prefix_.resize(std::min(kept, prefix_.size())); }

  // For benchmarks: treats the text as cached without computing it, whatever the KV cache really holds.
  void assume(std::span<const Token> text);

 private:
  bool is_long(size_t tokens) const { return model_.short_context > 0 && tokens > model_.short_context; }
  // Cuts the prefix cache back to where the text can go on from, and plans the snapshots on its way.
  void resume(std::span<const Token> text, size_t first_wanted);

  Session& session_;
  const bool whole_head_;
  const index::LanguageModelT& model_;
  const std::vector<uint8_t> tokenizer_blob_;
  const Tokenizer tokenizer_;
  const size_t vocab_size_;
  std::vector<Token> prefix_;
  bool is_long_ = false;  // of the text that the prefix was computed for
  History history_;
  std::vector<float> logits_;
};

}  // namespace hexane::llm
