// How many of the whole head's likeliest tokens a coarse head keeps among its candidates.
#pragma once

#include "runtime/text/context.h"

namespace hexane::llm {

class Recall {
 public:
  static constexpr size_t kTopTokens = 40;  // the usual top-k

  // Evaluates the text with each head, and compares them on its last `rows` tokens, which must not include its first.
  void add(Context& context, std::span<const Token> text, size_t rows);

  size_t positions() const { return positions_; }
  // False if the target gave every logit, and so has no coarse head.
  bool saw_coarse_head() const { return saw_coarse_head_; }
  double first_share() const { return static_cast<double>(firsts_) / static_cast<double>(positions_); }
  double top_share() const { return static_cast<double>(tops_) / static_cast<double>(wanted_); }

  // "the top token at ..."
  std::string text() const;

 private:
  size_t positions_ = 0;
  size_t firsts_ = 0;
  size_t wanted_ = 0;
  size_t tops_ = 0;
  bool saw_coarse_head_ = false;
};

}  // namespace hexane::llm
