#pragma once

#include <algorithm>
#include <functional>

#include "runtime/session/session.h"
#include "runtime/text/tokenizer.h"

namespace hexane::llm {

// A language model, and its prefix cache: the text whose keys and values are in the engine's KV cache, which a text
// that starts the same way need not compute again. A session has one at most.
class Context {
 public:
  // Fails if the package is no language model.
  explicit Context(Session& session);

  const Session& session() const { return session_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  size_t capacity() const { return model_.context; }
  size_t vocabulary() const { return vocabulary_; }

  // How many draft tokens a step of speculative decoding verifies; 0 if the package does not speculate.
  size_t draft_tokens() const;

  // With what the model wants before it.
  std::vector<Token> encode_plain(std::string_view text) const;

  // Fails, saying that they are `what`, if the context cannot hold so many tokens.
  void require_room(size_t tokens, std::string_view what) const;

  struct Evaluation {
    size_t logits = 1;  // of how many of the last tokens
    std::function<void(size_t position, std::span<const float> logits)> visit = [](auto...) {};
    std::function<bool()> goes_on = [] { return true; };  // asked before each step
    Profile* profile = nullptr;
    Session::Visitor trace = {};
  };

  // Makes this the text, and computes only what it does not share with the one before. Returns how many tokens it
  // computed.
  size_t evaluate(std::span<const Token> text, const Evaluation& evaluation);

  // The same, for a row of logits after each token.
  std::vector<float> all_logits(std::span<const Token> text);

  // How many of the text's first tokens the KV cache holds.
  size_t cached(std::span<const Token> text) const {
    return std::ranges::mismatch(prefix_, text).in1 - prefix_.begin();
  }

  // All but so many of the first.
  void forget(size_t kept = 0) { prefix_.resize(std::min(kept, prefix_.size())); }

  // For benchmarks: takes whatever the KV cache holds for the keys and values of this text.
  void assume(std::span<const Token> text) { prefix_.assign(text.begin(), text.end()); }

 private:
  Session& session_;
  const index::LanguageModelT& model_;
  const std::vector<uint8_t> tokenizer_blob_;
  const Tokenizer tokenizer_;
  const size_t vocabulary_;
  std::vector<Token> prefix_;
  std::vector<float> logits_;
};

}  // namespace hexane::llm
