#include "runtime/text/perplexity.h"

#include <cmath>

#include "runtime/base/error.h"

namespace hexane::llm {
namespace {

double surprise(std::span<const float> logits, Token token) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return std::log(total) - (logits[token] - largest);
}

}  // namespace

Perplexity perplexity(Context& context, std::string_view text, size_t length, std::optional<size_t> most_chunks,
                      const std::function<void(size_t done, size_t total)>& progress) {
  context.require_room(length, "a chunk");
  if (text.ends_with('\n')) text.remove_suffix(1);
  const std::vector<Token> tokens = context.encode_plain(text);
  Perplexity result{0, 0, std::min(tokens.size() / length, most_chunks.value_or(SIZE_MAX))};
  if (result.chunks == 0)
    fail("the text has {}, less than one chunk of {}; give more, or a lower {}", plural(tokens.size(), "token"), length,
         option_text("ctx"));

  double total = 0;
  for (size_t number = 0; number < result.chunks; ++number) {
    progress(number, result.chunks);
    std::vector<Token> chunk(&tokens[number * length], &tokens[number * length] + length);
    chunk[0] = context.tokenizer().start_token().value_or(chunk[0]);
    context.evaluate(chunk, {length - length / 2, [&](size_t position, std::span<const float> logits) {
                               if (position + 1 == length) return;
                               total += surprise(logits, chunk[position + 1]);
                               ++result.tokens;
                             }});
  }
  progress(result.chunks, result.chunks);
  result.value = std::exp(total / static_cast<double>(result.tokens));
  return result;
}

}  // namespace hexane::llm
