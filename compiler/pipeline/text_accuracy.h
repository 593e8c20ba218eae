// How close a language model's package is to its checkpoint in float, on a text.
#pragma once

#include "compiler/quant/float_decoder.h"
#include "runtime/text/context.h"

namespace hexane {

struct TextAccuracy {
  size_t tokens;
  double sqnr;        // of the logits, in dB
  double divergence;  // Kullback-Leibler, from the float model's prediction of a token, in nats
  double agreement;   // the share of tokens where both have the same top choice
  bool is_trained;    // the float model predicts the text far better than chance

  enum class Grade { kWrong, kUsable, kGood };
  Grade grade() const;

  std::string text() const;
};

class FloatLogits {
 public:
  FloatLogits(const Checkpoint& checkpoint, Passages passages, const Progress& progress);

  const Passages& passages() const { return passages_; }

  // None if there is no text, or no signal in the float model's logits.
  std::optional<TextAccuracy> compare(llm::Context& context) const;

 private:
  Passages passages_;
  std::vector<Tensor> logits_;  // of each passage
};

// Whether a value is what an attention or a feed-forward network adds to the residual stream.
bool is_branch_output(const std::string& name);

// Says which of the traced values is the first to be under the least SQNR, or else that the head is.
std::string first_poor_layer(const Checkpoint& checkpoint, const std::vector<int32_t>& tokens, const TextTrace& trace);

}  // namespace hexane
