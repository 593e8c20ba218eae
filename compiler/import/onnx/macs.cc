#include "compiler/import/onnx/macs.h"

#include <cmath>

#include "compiler/import/onnx/forms.h"
#include "compiler/ir/rules.h"

namespace hexane {
namespace {

double product_macs(const Sizes& sizes) { return matmul_macs(sizes.graph, sizes.node); }

template <size_t kWeights>
double convolution_macs(const Sizes& sizes) {
  return sizes.outputs() * sizes.rows(kWeights, 0);
}

double transposed_convolution_macs(const Sizes& sizes) { return conv_transpose_macs(sizes.graph, sizes.node); }

// Every step of every sequence is multiplied by all the input weights and all the recurrent ones.
double recurrent_macs(const Sizes& sizes) { return sizes.rows(0) * (sizes.count(1) + sizes.count(2)); }

double multi_head_attention_macs(const Sizes& sizes) { return cached_attention_macs(sizes, 6); }

// Its cache may be a buffer that already has room for the new keys.
double grouped_attention_macs(const Sizes& sizes) {
  return 2 * sizes.outputs() * std::max(sizes.size(0, 1), sizes.size(3, -2));
}

// It projects its own queries, keys and values.
double self_attention_macs(const Sizes& sizes) {
  return sizes.rows(0) * sizes.count(1) + 2 * sizes.outputs() * sizes.size(0, 1);
}

// As an FFT, with two real products for each point at each stage.
double fourier_macs(double outputs, double length) { return outputs * std::log2(std::max(length, 2.0)); }

double dft_macs(const Sizes& sizes) {
  const int64_t axis = sizes.node.attributes.integer("axis", sizes.shape(0).size() > 2 ? -2 : 0);
  return fourier_macs(sizes.outputs(), Sizes::size_along(sizes.output(), axis));
}

double stft_macs(const Sizes& sizes) { return fourier_macs(sizes.outputs(), Sizes::size_along(sizes.output(), -2)); }

// Four taps, as for bilinear sampling.
double sampling_macs(const Sizes& sizes) { return 4 * sizes.outputs(); }

double cubic_macs(const Sizes& sizes) { return sizes.count(0) * sizes.size(0, -1); }

// Of ai.onnx.ml, whose weights are attributes.
double classical_macs(const Sizes& sizes) {
  const size_t weights =
      sizes.node.attributes.reals("coefficients").size() + sizes.node.attributes.reals("support_vectors").size();
  return sizes.rows(0) * static_cast<double>(weights);
}

}  // namespace

double onnx_macs(const Graph& graph, const Node& node) {
  static const std::map<std::string, double (*)(const Sizes&)> formulas = {
      {"ConvInteger", convolution_macs<1>},
      {"DFT", dft_macs},
      {"DeformConv", convolution_macs<1>},
      {"Det", cubic_macs},
      {"GRU", recurrent_macs},
      {"Gemm", product_macs},
      {"GridSample", sampling_macs},
      {"LSTM", recurrent_macs},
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
      {"com.microsoft.MultiHeadAttention", multi_head_attention_macs},
      {"com.microsoft.QAttention", self_attention_macs},
      {"com.microsoft.QGemm", product_macs},
      {"com.microsoft.QLinearConv", convolution_macs<3>},
      {"com.microsoft.TransposeMatMul", product_macs}};
  if (const auto formula = formulas.find(node.type()); formula != formulas.end()) return formula->second({graph, node});
  const OpInfo& op = info(op_of_type(node.type()));
  return op.op != Op::kOpaque && op.macs != nullptr ? op.macs(graph, node) : 0;
}

}  // namespace hexane
