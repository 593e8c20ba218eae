// What Hexane knows about the ops that stay ONNX nodes.
#include <set>

#include "compiler/ir/ops.h"

namespace hexane::ops {
namespace {

template <typename T>
T setting(const Onnx& op, const std::string& name, const T& fallback) {
  const auto found = op.settings.find(name);
  const T* value = found != op.settings.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? *value : fallback;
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
  static const std::set<std::string> with_parameters = {"Clip",
                                                        "DequantizeLinear",
                                                        "Dropout",
                                                        "Pad",
                                                        "QuantizeLinear",
                                                        "Resize",
                                                        "Upsample",
                                                        "com.microsoft.DequantizeLinear",
                                                        "com.microsoft.QuantizeLinear"};
  static const std::set<std::string> with_weights = {
      "ConvTranspose", "GroupNormalization", "InstanceNormalization", "LayerNormalization",
      "MatMul",        "RMSNormalization"};
  if (has_subgraphs || (input > 0 && with_parameters.contains(onnx_type))) return Role::kParameter;
  if (input > 0 && with_weights.contains(onnx_type)) return input == 1 ? Role::kWeights : Role::kBias;
  return Role::kOperand;
}

}  // namespace hexane::ops
