// How an engine with dynamic scales reads fewer bytes for each token: an 8-bit KV cache, and a coarse head. Unless a
// flag decides, each is used where it is measured to be harmless.
#pragma once

#include "compiler/pipeline/request.h"
#include "compiler/quant/decoder/statistics.h"
#include "runtime/text/context.h"

namespace hexane {

class DecodePlan {
 public:
  // The model is in float. The arguments must outlive this.
  DecodePlan(const Graph& model, const llm::Tokenizer& tokenizer, const Request& request)
      : model_(model), tokenizer_(tokenizer), request_(request) {}

  // With the smallest KV cache that it may get, to check its size before any long work.
  Graph at_least(Graph quantised) const;
  Graph applied_to(Graph quantised);

  // Measures a package's coarse head against its whole one. False if the package is to be made again without it.
  bool accept(llm::Context& context, const TokenSequences& held_out);

  std::vector<std::string> notes() const;

 private:
  bool wants_coarse_head(const Graph& quantised) const;
  // Null if the tokenizer cannot spell the built-in text.
  const DecoderStatistics* statistics();

  const Graph& model_;
  const llm::Tokenizer& tokenizer_;
  const Request& request_;
  const LanguageRequest& language_ = *request_.language;
  std::optional<DecoderStatistics> statistics_;
  bool has_coarse_head_ = false;
  bool has_rejected_coarse_head_ = false;
  std::string cache_note_;
  std::string head_note_;
};

}  // namespace hexane
