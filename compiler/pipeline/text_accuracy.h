// How close a language model's package is to its checkpoint in float, on a text.
#pragma once

#include <set>

#include "compiler/interpreter/tokens.h"
#include "runtime/text/context.h"

namespace hexane {

std::vector<float> log_softmax(std::span<const float> logits);

struct TextAccuracy {
  size_t tokens;
  double sqnr;        // of the logits, in dB
  double divergence;  // Kullback-Leibler, from the float model's prediction of a token, in nats
  double agreement;   // the share of tokens where both have the same top choice
  bool is_trained;    // the float model predicts the text far better than chance

  enum class Grade { kWrong, kUsable, kGood };
  Grade grade() const;
  // Whether calibration might make weights good that measure so without it.
  bool may_calibrate_well() const;

  std::string text() const;
};

class FloatLogits {
 public:
  FloatLogits(const Graph& model, TokenSamples samples);

  const TokenSequences& sequences() const { return samples_.sequences(); }
  // None if there is no text, or no signal in the float model's logits.
  std::optional<TextAccuracy> compare(llm::Context& context) const;

 private:
  TokenSamples samples_;
  std::vector<std::vector<float>> logits_;  // of each sequence
};

// Runs a text, and returns the wanted ones of the values that the engine can show.
TextTrace trace_text(llm::Context& context, std::span<const llm::Token> tokens,
                     const std::function<bool(const std::string&)>& is_wanted);

// The names of what each attention and feed-forward network adds to the residual stream.
std::set<std::string> branch_outputs(const Graph& model);

// Says which of the traced values is the first to be under the least SQNR, or else that the head is.
std::string first_poor_layer(const Graph& model, const std::vector<int32_t>& tokens, const TextTrace& trace);

}  // namespace hexane
