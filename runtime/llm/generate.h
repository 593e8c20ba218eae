// Continuing a text, token by token.
#pragma once

#include "runtime/llm/context.h"
#include "runtime/llm/sampler.h"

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
  size_t steps = 0;          // of decoding; right guesses make them fewer than the tokens
};

// Fails if the prompt is empty, or leaves no room for a reply. Guessing never changes the result.
Reply generate(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation);

}  // namespace hexane::llm
