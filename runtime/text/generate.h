// Continuing a text, token by token.
#pragma once

#include <chrono>

#include "runtime/text/context.h"
#include "runtime/text/sampler.h"

namespace hexane::llm {

struct Generation {
  size_t max_tokens = SIZE_MAX;
  double tokens_per_second = 0;  // at most; 0 is no limit
  bool starts_text = true;       // else the reply is the rest of the prompt's text, and keeps a leading space
  // Called for each token, with the text that it completes: never part of a character.
  std::function<void(Token token, const std::string& text)> emit = [](const auto&...) {};
  // Asked before each step and each token, and while waiting.
  std::function<bool()> keep_going = [] { return true; };
};

enum class Stop { kEnd, kLimit, kFull, kCancelled };
const char* name_of(Stop stop);

struct Reply {
  std::vector<Token> tokens = {};  // with the one that ends the turn, if it came to that
  std::string text = {};
  Stop stop = Stop::kCancelled;
  size_t cached_tokens = 0;  // of the prompt, that were in the prefix cache
  size_t steps = 0;          // of decoding; accepted draft tokens make them fewer than the tokens
};

// Generates a reply a step at a time. Neither speculative decoding nor other use of the context between steps changes
// the reply. The arguments must outlive the generator.
class Generator {
 public:
  // Fails if the prompt is empty, or leaves no room for a reply.
  Generator(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation);

  // Runs one step: prefill the first time, and then decode. Returns whether there is another.
  bool advance();

  const Reply& reply() const { return reply_; }

 private:
  using Clock = std::chrono::steady_clock;

  size_t step(size_t max_drafts);
  void accept(Token token);
  bool wait_for_rate_limit();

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
