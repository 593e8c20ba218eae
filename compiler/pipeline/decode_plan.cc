#include "compiler/pipeline/decode_plan.h"

#include "compiler/models/layers.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/sequences.h"
#include "runtime/text/recall.h"

namespace hexane {

// What is too large even with the smallest cache is refused before it is measured.
void DecodePlan::check(Graph quantised, const EngineCompiler& engine) {
  set_cache_bits(quantised, language_.kv_bits.value_or(8));
  engine.check_decoder(quantised, request_.options);
  choose_cache_bits(quantised);
  engine.check_decoder(quantised, request_.options);
  if (language_.coarse_head == true && !add_coarse_head(quantised, engine)) {
    fail(Code::kUsage,
         "--coarse-head on needs a head of 8 bits with at least 128 tokens, room for it on the DSP, and a "
         "tokenizer that can spell plain text");
  }
}

Graph DecodePlan::applied_to(Graph quantised, const EngineCompiler& engine) {
  choose_cache_bits(quantised);
  layers_by_bits_.clear();
  for (const ValueId id : kv_caches(quantised)) ++layers_by_bits_[quantised.values[id].encoding->bits];
  has_coarse_head_ = add_coarse_head(quantised, engine);
  return quantised;
}

void DecodePlan::choose_cache_bits(Graph& quantised) {
  set_cache_bits(quantised, language_.kv_bits.value_or(16));
  if (!language_.kv_bits && statistics() != nullptr) statistics()->choose_cache_bits(quantised);
}

bool DecodePlan::add_coarse_head(Graph& quantised, const EngineCompiler& engine) {
  constexpr int64_t kLeastPossible = 128;
  constexpr int64_t kLeastUseful = 16384;  // tokens; with fewer, it and its candidates are over half of the head
  const Value& head = quantised.values[head_of(quantised).inputs[1]];
  const bool has_bias = quantised.values[head_of(quantised).inputs[2]].weights != nullptr;
  const bool is_useful = head.shape[0] >= kLeastUseful && !llm::needs_tail(sampling_) && !has_rejected_coarse_head_;
  if (!language_.coarse_head.value_or(is_useful) || head.encoding->bits != 8 || has_bias ||
      head.shape[0] < kLeastPossible || statistics() == nullptr)
    return false;

  Graph larger = quantised;
  statistics()->add_coarse_head(larger);
  try {
    engine.check_decoder(larger, request_.options);
  } catch (const Error&) {
    head_note_ = "it has no coarse head, since the DSP has no room for one; a lower --max-seq-len would make some";
    return false;
  }
  quantised = std::move(larger);
  return true;
}

const DecoderStatistics* DecodePlan::statistics() {
  constexpr size_t kSequences = 8;
  constexpr size_t kLength = 96;
  if (statistics_) return &*statistics_;
  const int64_t vocabulary = model_.values[model_.outputs[0]].shape.back();
  if (held_out_sequences(tokenizer_, vocabulary, kLength, kLength).empty()) return nullptr;
  const TokenSequences all = varied_sequences(std::nullopt, tokenizer_, vocabulary);
  TokenSequences sequences;
  for (const size_t number : spread(kSequences, all.size())) {
    const std::vector<int32_t>& sequence = all.rbegin()[static_cast<ptrdiff_t>(number)];  // the last has a chat
    sequences.emplace_back(sequence).resize(std::min(sequence.size(), kLength));
  }
  return &statistics_.emplace(model_, TokenSamples(std::move(sequences), request_.options.progress));
}

bool DecodePlan::accept(llm::Context& context, const TokenSequences& held_out) {
  constexpr double kLeastTopShare = 0.99;
  constexpr size_t kEnoughPositions = 48;
  if (!has_coarse_head_ || held_out.empty()) return true;
  llm::Recall recall;
  for (const std::span<const llm::Token> text : held_out) {
    const size_t rows = std::min(text.size() - 1, kEnoughPositions - recall.positions());
    if (rows > 0) recall.add(context, text.first(rows + 1), rows);
  }
  has_rejected_coarse_head_ =
      !language_.coarse_head && (recall.first_share() < 1 || recall.top_share() < kLeastTopShare);
  head_note_ = (has_rejected_coarse_head_ ? "it has no coarse head, since one kept only " : "its coarse head keeps ") +
               recall.text();
  return !has_rejected_coarse_head_;
}

std::vector<std::string> DecodePlan::notes() const {
  std::vector<std::string> notes;
  if (const auto wide = layers_by_bits_.find(16); wide != layers_by_bits_.end() && !language_.kv_bits) {
    notes.push_back(formatted("its KV cache keeps 16 bits in {} of {}; --kv-bits 8 is faster and less exact",
                              wide->second, plural(kv_caches(model_).size(), "layer")));
  }
  if (!head_note_.empty()) notes.push_back(head_note_);
  return notes;
}

void DecodePlan::add_options(index::IndexT& index) const {
  add_option("kv-bits", join(layers_by_bits_, ",", [](const auto& entry) { return entry.first; }), index);
  add_option("coarse-head", has_coarse_head_ ? "on" : "", index);
}

}  // namespace hexane
