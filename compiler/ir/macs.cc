// The multiply-accumulates (MACs) of the ops that stay ONNX nodes. The NPU's share of the work is counted in them.
#include <algorithm>
#include <cmath>

#include "compiler/ir/ops.h"

namespace hexane::ops {
namespace {

// A node's shapes, by ONNX's positions. Sizes are doubles, since their products can pass 64 bits.
struct Call {
  const Onnx& op;
  Shapes inputs;
  const Shape& output;

  bool has(size_t input) const {
    return (input >= op.input_slots.size() || op.input_slots[input] == Onnx::Slot::kValue) &&
           index(input) < inputs.size();
  }
  // Empty for an input that is left out.
  Shape shape(size_t input) const { return has(input) ? inputs[index(input)] : Shape{}; }
  double count(size_t input) const { return has(input) ? static_cast<double>(element_count(shape(input))) : 0; }
  double size(size_t input, int64_t axis) const { return size_along(shape(input), axis); }
  // How many vectors an input has along an axis.
  double rows(size_t input, int64_t axis = -1) const { return count(input) / size(input, axis); }
  double outputs() const { return static_cast<double>(element_count(output)); }

  size_t index(size_t input) const {
    const std::span before = std::span(op.input_slots).first(std::min(input, op.input_slots.size()));
    return input - std::ranges::count(before, Onnx::Slot::kOmitted);
  }

  static double size_along(const Shape& shape, int64_t axis) {
    const size_t position = axis < 0 ? axis + shape.size() : axis;
    return position < shape.size() ? static_cast<double>(std::max<int64_t>(shape[position], 1)) : 1;
  }
};

// The output's size, times that of each label that is summed over.
double einsum_macs(const Call& call) {
  if (call.inputs.size() < 2) return 0;
  std::string equation = call.op.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  std::map<char, int64_t> summed;
  size_t start = 0;
  for (const Shape& shape : call.inputs) {
    const std::string term = left.substr(std::min(start, left.size()), left.find(',', start) - start);
    start += term.size() + 1;
    for (size_t i = 0; i < term.size(); ++i) {
      const size_t axis = i < term.find('.') ? i : shape.size() - (term.size() - i);
      const bool kept = arrow != std::string::npos ? equation.find(term[i], arrow) != std::string::npos
                                                   : std::ranges::count(left, term[i]) == 1;
      if (term[i] != '.' && !kept && axis < shape.size()) summed[term[i]] = std::max(summed[term[i]], shape[axis]);
    }
  }
  double macs = call.outputs();
  for (const auto& [label, size] : summed) macs *= static_cast<double>(size);
  return macs;
}

double product_macs(const Call& call) {
  return call.outputs() * call.size(0, call.op.integer("transA", 0) != 0 ? -2 : -1);
}

template <size_t kWeights>
double convolution_macs(const Call& call) {
  return call.outputs() * call.rows(kWeights, 0);
}

double transposed_convolution_macs(const Call& call) { return call.count(0) * call.rows(1, 0); }

// Every step of every sequence is multiplied by all the input weights and all the recurrent ones.
double recurrent_macs(const Call& call) { return call.rows(0) * (call.count(1) + call.count(2)); }

// The scores, and the values that they weigh.
double attention_macs(const Call& call, double keys) { return (call.count(0) + call.outputs()) * keys; }

// With its keys at input 1, and any cached ones at `kPast`.
template <size_t kPast>
double cached_attention_macs(const Call& call) {
  return attention_macs(call, call.size(1, -2) + (call.has(kPast) ? call.size(kPast, -2) : 0));
}

// Its cache may be a buffer that already has room for the new keys.
double grouped_attention_macs(const Call& call) {
  return 2 * call.outputs() * std::max(call.size(0, 1), call.size(3, -2));
}

// It projects its own queries, keys and values.
double self_attention_macs(const Call& call) {
  return call.rows(0) * call.count(1) + 2 * call.outputs() * call.size(0, 1);
}

// As an FFT, with two real products for each point at each stage.
double fourier_macs(double outputs, double length) { return outputs * std::log2(std::max(length, 2.0)); }

double dft_macs(const Call& call) {
  const int64_t axis = call.op.integer("axis", call.shape(0).size() > 2 ? -2 : 0);
  return fourier_macs(call.outputs(), Call::size_along(call.output, axis));
}

double stft_macs(const Call& call) { return fourier_macs(call.outputs(), Call::size_along(call.output, -2)); }

// Four taps, as for bilinear sampling.
double sampling_macs(const Call& call) { return 4 * call.outputs(); }

double cubic_macs(const Call& call) { return call.count(0) * call.size(0, -1); }

// Of ai.onnx.ml, whose weights are attributes.
double classical_macs(const Call& call) {
  const size_t weights = call.op.reals("coefficients").size() + call.op.reals("support_vectors").size();
  return call.rows(0) * static_cast<double>(weights);
}

}  // namespace

int64_t Onnx::macs(Shapes inputs, const Shape& output) const {
  static const std::map<std::string, double (*)(const Call&)> formulas = {
      {"Attention", cached_attention_macs<4>},
      {"Conv", convolution_macs<1>},
      {"ConvInteger", convolution_macs<1>},
      {"ConvTranspose", transposed_convolution_macs},
      {"DFT", dft_macs},
      {"DeformConv", convolution_macs<1>},
      {"Det", cubic_macs},
      {"Einsum", einsum_macs},
      {"GRU", recurrent_macs},
      {"Gemm", product_macs},
      {"GridSample", sampling_macs},
      {"LSTM", recurrent_macs},
      {"MatMul", product_macs},
      {"MatMulInteger", product_macs},
      {"QLinearConv", convolution_macs<3>},
      {"QLinearMatMul", product_macs},
      {"RNN", recurrent_macs},
      {"RoiAlign", sampling_macs},
      {"STFT", stft_macs},
      {"ai.onnx.ml.LinearClassifier", classical_macs},
      {"ai.onnx.ml.LinearRegressor", classical_macs},
      {"ai.onnx.ml.SVMClassifier", classical_macs},
      {"ai.onnx.ml.SVMRegressor", classical_macs},
      {"com.microsoft.Attention", self_attention_macs},
      {"com.microsoft.AttnLSTM", recurrent_macs},
      {"com.microsoft.CDist", product_macs},
      {"com.microsoft.ConvTransposeWithDynamicPads", transposed_convolution_macs},
      {"com.microsoft.DynamicQuantizeLSTM", recurrent_macs},
      {"com.microsoft.DynamicQuantizeMatMul", product_macs},
      {"com.microsoft.FusedConv", convolution_macs<1>},
      {"com.microsoft.FusedGemm", product_macs},
      {"com.microsoft.FusedMatMul", product_macs},
      {"com.microsoft.GridSample", sampling_macs},
      {"com.microsoft.GroupQueryAttention", grouped_attention_macs},
      {"com.microsoft.Inverse", cubic_macs},
      {"com.microsoft.MatMulBnb4", product_macs},
      {"com.microsoft.MatMulFpQ4", product_macs},
      {"com.microsoft.MatMulInteger16", product_macs},
      {"com.microsoft.MatMulIntegerToFloat", product_macs},
      {"com.microsoft.MatMulNBits", product_macs},
      {"com.microsoft.MultiHeadAttention", cached_attention_macs<6>},
      {"com.microsoft.QAttention", self_attention_macs},
      {"com.microsoft.QGemm", product_macs},
      {"com.microsoft.QLinearConv", convolution_macs<3>},
      {"com.microsoft.TransposeMatMul", product_macs}};
  const auto formula = formulas.find(onnx_type);
  const double count = formula != formulas.end() ? formula->second({*this, inputs, output}) : subgraph_macs;
  return static_cast<int64_t>(std::min(count, 0x1p56));
}

}  // namespace hexane::ops
