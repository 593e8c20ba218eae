#pragma once

#include "runtime/text/context.h"

namespace hexane::llm {

// By llama.cpp's method: the text is cut into chunks of `length` tokens, and the second half of each is scored.
struct Perplexity {
  double value;
  size_t tokens;
  size_t chunks;
};
Perplexity perplexity(Context& context, std::string_view text, size_t length, std::optional<size_t> most_chunks,
                      const std::function<void(size_t done, size_t total)>& progress);

}  // namespace hexane::llm
