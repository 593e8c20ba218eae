#include "compiler/quant/decoder/layer_inputs.h"

#include "compiler/interpreter/tokens.h"
#include "compiler/quant/weights/gemm.h"

namespace hexane {

LayerInputs::LayerInputs(ValueId input, std::span<const Values> samples)
    : input_(input),
      samples_(samples),
      tokens_(samples.front().at(input).shape()[1]),
      columns_(samples.front().at(input).shape()[2]),
      weights_(row_lengths(input, samples)) {
  const float longest = median(weights_);
  for (float& weight : weights_) weight = weight > longest ? longest / weight : 1;
}

// Scales each token's row. The result may be the rows themselves.
std::span<const float> LayerInputs::weighted(size_t sample, std::span<const float> rows,
                                             std::vector<float>& result) const {
  result.resize(rows.size());
  const size_t width = rows.size() / tokens_;
  for (int64_t token = 0; token < tokens_; ++token) {
    std::ranges::transform(rows.subspan(token * width, width), &result[token * width],
                           [weight = weights_[sample * tokens_ + token]](float value) { return value * weight; });
  }
  return result;
}

Hessian LayerInputs::hessian(size_t run) const {
  // The tokens of a text are far from independent, so the shrinkage for their number leaves GPTQ overfitted.
  constexpr float kRidge = 0.25F;
  Hessian hessian(1, columns_, columns_);
  std::vector<float> rows;
  for (size_t sample = 0; sample < samples_.size(); ++sample)
    hessian.add_uncentred(weighted(sample, samples_[sample].at(input_).values<float>(), rows));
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
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    const auto find_lack = [&](ValueId id, std::vector<float>& lack) {
      const std::span wanted = exact[sample].at(id).values<float>();
      lack.resize(wanted.size());
      std::ranges::transform(wanted, samples_[sample].at(id).values<float>(), lack.begin(), std::minus());
      weighted(sample, lack, lack);
    };
    find_lack(input_, of_inputs);
    if (stream) {
      find_lack(*stream, of_stream);
      add_product({of_stream.data(), tokens_, outputs}, {of_inputs.data(), tokens_, columns_}, matrix.transposed());
    }
    weighted(sample, samples_[sample].at(input_).values<float>(), inputs);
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
