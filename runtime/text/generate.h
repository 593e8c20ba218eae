// Continuing a text, token by token.
#pragma once

#include <chrono>

#include "runtime/text/context.h"
#include "runtime/text/sampler.h"

namespace hexane::llm {

struct Generation {
  size_t most_tokens = SIZE_MAX;
  double tokens_per_second = 0;  // at most; 0 is no limit
  bool starts_text = true;       // else the reply is the rest of the prompt's text, and keeps a leading space
  // Called for each token, with the text that it completes: never part of a character.
  std::function<void(Token token, const std::string& text)> emit = [](const auto&...) {};
  // Asked before each step and each token, and while waiting.
  std::function<bool()> goes_on = [] { return true; };
};

enum class Stop { kEnd, kLimit, kFull, kCancelled };
const char* name_of(Stop stop);

struct Reply {
  std::vector<Token> tokens = {};  // with the one that ends the turn, if it came to that
  std::string text = {};
  Stop stop = Stop::kCancelled;
  size_t cached_tokens = 0;  // of the prompt, which the engine held already
  size_t steps = 0;          // of decoding; accepted draft tokens make them fewer than the tokens
};

// Makes a reply a step at a time. Speculative decoding never changes it, nor does other use of the context between
// steps. Its arguments must outlive it.
class Generator {
 public:
  // Fails if the prompt is empty, or leaves no room for a reply.
  Generator(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation);

  // The first step reads the prompt. Returns whether there is another.
  bool advance();

  const Reply& reply() const { return reply_; }

 private:
  using Clock = std::chrono::steady_clock;

  size_t step(size_t most_drafts);
  void accept(Token token);
  bool wait_for_turn();

  Context& context_;
  Sampler& sampler_;
  const Generation& generation_;
  std::vector<Token> text_;
  std::vector<Token> drafted_;  // the text, and then the draft tokens
  Reply reply_;
  std::optional<Stop> stop_;
  std::string pending_;  // the start of a character
  std::string completed_;
  Clock::time_point last_;
};

Reply generate(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation);

}  // namespace hexane::llm
