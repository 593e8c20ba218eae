// What Hexane knows about the ops that stay ONNX nodes.
#include <set>

#include "compiler/graph/ops.h"

namespace hexane::ops {
namespace {

template <typename T>
T setting(const Onnx& op, const std::string& name, const T& fallback) {
  const auto found = op.settings.find(name);
  const T* value = found != op.settings.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? *value : fallback;
}

// The output's size, times that of each label that is summed over.
int64_t einsum_macs(std::string equation, Shapes inputs, const Shape& output) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  std::map<char, int64_t> summed;
  size_t start = 0;
  for (const Shape& shape : inputs) {
    const std::string term = left.substr(std::min(start, left.size()), left.find(',', start) - start);
    start += term.size() + 1;
    for (size_t i = 0; i < term.size(); ++i) {
      const size_t axis = i < term.find('.') ? i : shape.size() - (term.size() - i);
      const bool kept = arrow != std::string::npos ? equation.find(term[i], arrow) != std::string::npos
                                                   : std::ranges::count(left, term[i]) == 1;
      if (term[i] != '.' && !kept && axis < shape.size()) summed[term[i]] = std::max(summed[term[i]], shape[axis]);
    }
  }
  int64_t macs = element_count(output);
  for (const auto& [label, size] : summed) macs *= size;
  return macs;
}

}  // namespace

int64_t Onnx::integer(const std::string& name, int64_t fallback) const { return setting(*this, name, fallback); }

float Onnx::real(const std::string& name, float fallback) const { return setting(*this, name, fallback); }

std::string Onnx::text(const std::string& name, const std::string& fallback) const {
  return setting(*this, name, fallback);
}

std::vector<int64_t> Onnx::integers(const std::string& name) const {
  return setting<std::vector<int64_t>>(*this, name, {});
}

std::vector<float> Onnx::reals(const std::string& name) const { return setting<std::vector<float>>(*this, name, {}); }

int64_t Onnx::macs(Shapes inputs, const Shape& output) const {
  if (inputs.size() < 2) return 0;
  if (onnx_type == "Einsum") return einsum_macs(text("equation", ""), inputs, output);
  if (inputs[0].empty() || inputs[1].empty()) return 0;
  const int64_t row = element_count(std::span(inputs[1]).subspan(1));
  if (onnx_type == "MatMul") return element_count(output) * inputs[0].back();
  if (onnx_type == "Gemm") return element_count(output) * (integer("transA", 0) != 0 ? inputs[0][0] : inputs[0].back());
  if (onnx_type == "Conv") return element_count(output) * row;
  if (onnx_type == "ConvTranspose") return element_count(inputs[0]) * row;
  return 0;
}

bool Onnx::is_pointwise() const {
  // clang-format off
  static const std::set<std::string> types = {
      "Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu", "Shrink",
      "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu",
      "com.microsoft.FastGelu", "com.microsoft.Gelu", "com.microsoft.QuickGelu",
      "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log",
      "Neg", "Reciprocal", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh",
      "Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "Pow", "Sub", "Sum",
      "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual",
      "And", "Not", "Or", "Xor", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor",
      "Cast", "Identity", "Where"};
  // clang-format on
  return types.contains(onnx_type);
}

bool Onnx::selects() const {
  static const std::set<std::string> types = {"DepthToSpace", "Expand",    "Gather",    "GatherElements",
                                              "GatherND",     "ReduceMax", "ReduceMin", "Slice",
                                              "SpaceToDepth", "Split",     "Tile",      "Transpose"};
  return types.contains(onnx_type);
}

Onnx::Role Onnx::role(size_t input) const {
  static const std::set<std::string> with_parameters = {"Clip", "Dropout", "Pad", "Resize", "Upsample"};
  static const std::set<std::string> with_weights = {
      "ConvTranspose", "GroupNormalization", "InstanceNormalization", "LayerNormalization",
      "MatMul",        "RMSNormalization"};
  if (has_subgraphs || (input > 0 && with_parameters.contains(onnx_type))) return Role::kParameter;
  if (input > 0 && with_weights.contains(onnx_type)) return input == 1 ? Role::kWeights : Role::kBias;
  return Role::kOperand;
}

}  // namespace hexane::ops
