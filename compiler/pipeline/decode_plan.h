// How an engine with dynamic scales reads fewer bytes for each token: an 8-bit KV cache, and a coarse head. Unless a
// flag decides, each is used where it is measured to be harmless.
#pragma once

#include "compiler/pipeline/request.h"
#include "compiler/quant/decoder/statistics.h"
#include "runtime/text/context.h"
#include "runtime/text/sampler.h"

namespace hexane {

class DecodePlan {
 public:
  // The model is in float. The arguments must outlive this.
  DecodePlan(const Graph& model, const llm::Tokenizer& tokenizer, const llm::Sampling& sampling, const Request& request)
      : model_(model), tokenizer_(tokenizer), sampling_(sampling), request_(request) {}

  // Fails if the engine cannot hold the model with the KV cache that it would get, or a coarse head that was asked for.
  void check(Graph quantised, const EngineCompiler& engine);

  // Chooses for the next package.
  Graph applied_to(Graph quantised, const EngineCompiler& engine);

  // Measures that package's coarse head against its whole one. False if it is to be made again without.
  bool accept(llm::Context& context, const TokenSequences& held_out);

  std::vector<std::string> notes() const;
  void add_options(index::IndexT& index) const;

 private:
  void choose_cache_bits(Graph& quantised);
  bool add_coarse_head(Graph& quantised, const EngineCompiler& engine);
  // Null if the tokenizer cannot spell the built-in text.
  const DecoderStatistics* statistics();

  const Graph& model_;
  const llm::Tokenizer& tokenizer_;
  const llm::Sampling& sampling_;
  const Request& request_;
  const LanguageRequest& language_ = *request_.language;
  std::optional<DecoderStatistics> statistics_;
  bool has_rejected_coarse_head_ = false;
  // These are of the last package.
  std::map<int, int64_t> layers_by_bits_;
  bool has_coarse_head_ = false;
  std::string head_note_;
};

}  // namespace hexane
