// A language model's samples, and measures of its activations, which have a row for each token.
#pragma once

#include <cmath>

#include "compiler/interpreter/observe.h"
#include "runtime/base/arrays.h"
#include "runtime/base/progress.h"

namespace hexane {

// Texts, as token ids.
using TokenSequences = std::vector<std::vector<int32_t>>;

// Some values of one text, by name.
using TextTrace = std::map<std::string, std::vector<float>>;

class TokenSamples : public Samples {
 public:
  explicit TokenSamples(
      TokenSequences sequences, Progress progress = [](auto...) {})
      : sequences_(std::move(sequences)), progress_(std::move(progress)) {}

  const TokenSequences& sequences() const { return sequences_; }
  int64_t length() const { return std::ssize(sequences_.front()); }  // where all have the same

  size_t size() const override { return sequences_.size(); }
  std::vector<Tensor> inputs(size_t sample, size_t) const override {
    return {make_tensor(DataType::kInt32, {1, std::ssize(sequences_[sample])}, sequences_[sample])};
  }
  std::string origin(size_t sample) const override { return formatted("sequence {} of the text", sample + 1); }
  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    progress_(activity, done, total);
  }

 private:
  TokenSequences sequences_;
  Progress progress_;
};

// The Euclidean length of each row of each sample.
std::vector<float> row_lengths(ValueId id, std::span<const Values> samples);
// Of those that are numbers; 0 if none is.
float median(std::vector<float> values);

// Shows each pair that RoPE rotates, in order: its first channel, and its length, which is the same at any position.
void for_each_rope_pair(ValueId heads, std::span<const Values> samples, size_t head_dim, auto visit) {
  for (const Values& sample : samples) {
    const std::span values = sample.at(heads).values<float>();
    const size_t width = sample.at(heads).shape().back();
    for (size_t head = 0; head < values.size(); head += head_dim) {
      for (size_t i = 0, first = head % width; i < head_dim / 2; ++i) {
        const float low = values[head + i];
        const float high = values[head + i + head_dim / 2];
        visit(first + i, std::sqrt(low * low + high * high));
      }
    }
  }
}

}  // namespace hexane
