#include "compiler/pipeline/decode_plan.h"

#include "compiler/pipeline/sequences.h"
#include "runtime/text/recall.h"

namespace hexane {

Graph DecodePlan::at_least(Graph quantised) const {
  set_cache_bits(quantised, language_.kv_bits.value_or(8));
  return quantised;
}

Graph DecodePlan::applied_to(Graph quantised) {
  set_cache_bits(quantised, language_.kv_bits.value_or(16));
  if (!language_.kv_bits && statistics() != nullptr) statistics()->choose_cache_bits(quantised);
  const auto layers = std::ranges::count_if(quantised.values, &Value::is_state);
  const auto wide = std::ranges::count_if(
      quantised.values, [](const Value& value) { return value.is_state && value.encoding->bits > 8; });
  cache_note_ = language_.kv_bits || wide == 0
                    ? ""
                    : formatted("its KV cache keeps 16 bits in {} of {}; --kv-bits 8 is faster and less exact", wide,
                                plural(layers, "layer"));

  has_coarse_head_ = wants_coarse_head(quantised) && statistics() != nullptr;
  if (has_coarse_head_) statistics()->add_coarse_head(quantised);
  if (!has_coarse_head_ && language_.coarse_head == true) {
    fail(Code::kUsage,
         "--coarse-head on needs a head of 8 bits with at least 128 tokens, and a tokenizer that can spell plain text");
  }
  return quantised;
}

// With a smaller vocabulary, the coarse head and its candidates would be over half of the head.
bool DecodePlan::wants_coarse_head(const Graph& quantised) const {
  constexpr int64_t kLeastPossible = 128;
  constexpr int64_t kLeastUseful = 16384;
  const Value& head = quantised.values[head_of(quantised).inputs[1]];
  const bool has_bias = quantised.values[head_of(quantised).inputs[2]].weights != nullptr;
  return head.encoding->bits == 8 && !has_bias && head.shape[0] >= kLeastPossible &&
         language_.coarse_head.value_or(head.shape[0] >= kLeastUseful && !has_rejected_coarse_head_);
}

const DecoderStatistics* DecodePlan::statistics() {
  constexpr size_t kSequences = 4;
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
    const size_t count = std::min(text.size(), kEnoughPositions - recall.positions());
    recall.add(context, text.first(count), count);
  }
  has_rejected_coarse_head_ =
      !language_.coarse_head && (recall.first_share() < 1 || recall.top_share() < kLeastTopShare);
  head_note_ = (has_rejected_coarse_head_ ? "it has no coarse head, since one kept only " : "its coarse head keeps ") +
               recall.text();
  return !has_rejected_coarse_head_;
}

std::vector<std::string> DecodePlan::notes() const {
  std::vector notes{cache_note_, head_note_};
  std::erase(notes, "");
  return notes;
}

}  // namespace hexane
