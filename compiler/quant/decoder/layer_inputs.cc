#include "compiler/quant/decoder/layer_inputs.h"

#include "compiler/interpreter/tokens.h"
#include "compiler/quant/weights/gemm.h"

namespace hexane {
namespace {

// For each token, the factor that shortens its row to the median, or 1.
std::vector<float> shortenings(ValueId id, std::span<const Values> samples) {
  std::vector<float> factors = row_lengths(id, samples);
  const float longest = median(factors);
  for (float& factor : factors) factor = factor > longest ? longest / factor : 1;
  return factors;
}

}  // namespace

LayerInputs::LayerInputs(ValueId input, std::span<const Values> samples)
    : input_(input),
      samples_(samples),
      tokens_(samples.front().at(input).shape()[1]),
      columns_(samples.front().at(input).shape()[2]),
      weights_(shortenings(input, samples)) {}

// Scales each token's row by its factor. The result may be the rows themselves.
std::span<const float> LayerInputs::scaled(size_t sample, std::span<const float> rows, std::span<const float> factors,
                                           std::vector<float>& result) const {
  result.resize(rows.size());
  const size_t width = rows.size() / tokens_;
  for (int64_t token = 0; token < tokens_; ++token) {
    std::ranges::transform(rows.subspan(token * width, width), &result[token * width],
                           [factor = factors[sample * tokens_ + token]](float value) { return value * factor; });
  }
  return result;
}

Hessian LayerInputs::hessian(size_t run) const {
  // The tokens of a text are far from independent, so the shrinkage for their number leaves GPTQ overfitted.
  constexpr float kRidge = 0.25F;
  Hessian hessian(1, columns_, columns_);
  std::vector<float> rows;
  for (size_t sample = 0; sample < samples_.size(); ++sample)
    hessian.add_uncentred(scaled(sample, samples_[sample].at(input_).values<float>(), weights_, rows));
  hessian.factorise(run, kRidge);
  return hessian;
}

std::vector<float> LayerInputs::drift(const Tensor& weights, std::span<const Values> exact,
                                      std::optional<ValueId> stream) const {
  constexpr float kShare = 0.5F;  // as in QEP: some of the drift is chance, and peculiar to this text
  const int64_t outputs = weights.shape()[0];
  const Factor matrix{weights.values<float>().data(), outputs, columns_};
  // Without a stream, the weights can multiply the sums instead of each token.
  const int64_t width = stream ? outputs : columns_;
  std::vector<float> sums(width * columns_);
  std::vector<float> inputs;
  std::vector<float> of_inputs;
  std::vector<float> of_stream;
  // The stream is read only through norms, so what a long one lacks matters less. An attention sink's is hundreds of
  // times the others', and would otherwise take over the correction.
  const std::vector<float> stream_weights = stream ? shortenings(*stream, exact) : std::vector<float>();
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    const auto find_lack = [&](ValueId id, std::vector<float>& lack) {
      const std::span wanted = exact[sample].at(id).values<float>();
      lack.resize(wanted.size());
      std::ranges::transform(wanted, samples_[sample].at(id).values<float>(), lack.begin(), std::minus());
      scaled(sample, lack, weights_, lack);
    };
    find_lack(input_, of_inputs);
    if (stream) {
      find_lack(*stream, of_stream);
      scaled(sample, of_stream, stream_weights, of_stream);
      add_product({of_stream.data(), tokens_, outputs}, {of_inputs.data(), tokens_, columns_}, matrix.transposed());
    }
    scaled(sample, samples_[sample].at(input_).values<float>(), weights_, inputs);
    add_product({sums.data(), width, columns_},
                Factor{(stream ? of_stream : of_inputs).data(), tokens_, width}.transposed(),
                {inputs.data(), tokens_, columns_}, kShare);
  }
  if (stream) return sums;
  std::vector<float> products(outputs * columns_);
  add_product({products.data(), outputs, columns_}, matrix, {sums.data(), columns_, columns_});
  return products;
}

}  // namespace hexane
