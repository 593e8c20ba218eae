#include "runtime/text/recall.h"

#include <cmath>
#include <numeric>

#include "runtime/base/text.h"

namespace hexane::llm {
namespace {

std::vector<Token> top_tokens(std::span<const float> logits) {
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min<ptrdiff_t>(Recall::kTopTokens, std::ssize(tokens));
  std::ranges::partial_sort(tokens, end, std::greater(), [&](Token token) { return logits[token]; });
  return {tokens.begin(), end};
}

}  // namespace

void Recall::add(Context& context, std::span<const Token> text, size_t rows) {
  std::vector<std::vector<Token>> wanted(text.size());
  context.evaluate(text, {rows, [&](size_t position, auto logits) { wanted[position] = top_tokens(logits); }});
  const auto count = [&](size_t position, std::span<const float> logits) {
    const auto is_kept = [&](Token token) { return std::isfinite(logits[token]); };
    ++positions_;
    saw_coarse_head_ |= std::ranges::count(logits, -INFINITY) > 0;
    firsts_ += is_kept(wanted[position].front()) ? 1 : 0;
    wanted_ += wanted[position].size();
    tops_ += std::ranges::count_if(wanted[position], is_kept);
  };
  context.evaluate(text, {.logits = rows, .visit = count, .top_logits = true});
}

std::string Recall::text() const {
  return formatted("the top token at {} of {} positions, and {:.2f}% of the top {}", firsts_, positions_,
                   100 * top_share(), kTopTokens);
}

}  // namespace hexane::llm
