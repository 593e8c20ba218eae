// Converts ONNX Runtime's QOperator format to QDQ.
#include <ranges>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/source.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// Where an integer op has its inputs. Each operand is followed by its scale and its zero point.
struct Signature {
  std::string type;  // of the float op
  std::vector<int> operands;
  int output;    // the position of the output's scale; its zero point follows
  int bias = 0;  // 0 if the op takes no bias
};

std::optional<Signature> signature_of(const onnx::NodeProto& node) {
  static const std::map<std::string, Signature> signatures = {
      {"QGemm", {"Gemm", {0, 3}, 7, 6}},
      {"QLinearAdd", {"Add", {0, 3}, 6}},
      {"QLinearAveragePool", {"AveragePool", {0}, 3}},
      {"QLinearConcat", {"Concat", {}, 0}},
      {"QLinearConv", {"Conv", {0, 3}, 6, 8}},
      {"QLinearGlobalAveragePool", {"GlobalAveragePool", {0}, 3}},
      {"QLinearLeakyRelu", {"LeakyRelu", {0}, 3}},
      {"QLinearMatMul", {"MatMul", {0, 3}, 6}},
      {"QLinearMul", {"Mul", {0, 3}, 6}},
      {"QLinearSigmoid", {"Sigmoid", {0}, 3}},
      {"QLinearSoftmax", {"Softmax", {0}, 3}},
      {"QLinearWhere", {"Where", {1, 4}, 7}}};
  const auto found = signatures.find(node.op_type());
  if (found == signatures.end() || node.output_size() != 1 || integer_attribute(node, "channels_last", 0) != 0)
    return std::nullopt;
  Signature signature = found->second;
  for (int i = 2; signature.type == "Concat" && i < node.input_size(); i += 3) signature.operands.push_back(i);
  return signature;
}

// The axis along which the second operand may have a scale for each output.
int64_t output_axis(const onnx::NodeProto& node, const Signature& signature) {
  return signature.type == "Conv" || integer_attribute(node, "transB", 0) != 0 ? 0 : -1;
}

// A bias counts in steps of the input times steps of the weights.
std::string dequantised_bias(const onnx::NodeProto& node, const Signature& signature, OnnxSource& source) {
  const float input_scale = source.constant(node.input(1))->values<float>()[0] * read_attributes(node).real("alpha", 1);
  const Tensor& scales = *source.constant(node.input(4));
  const Tensor units = mapped<float>(scales.reshaped({element_count(scales.shape())}), DataType::kFloat32,
                                     [&](float scale) { return scale * input_scale; });
  const std::string& bias = node.input(signature.bias);
  return source.add_node("Mul", {source.add_node("Cast", {bias}, {{"to", int64_t{onnx::TensorProto::FLOAT}}}),
                                 source.add_constant(bias + "/scale", units)});
}

// The count of a constant float scale's elements; 0 for anything else.
int64_t count_scales(const OnnxSource& source, const std::string& name) {
  const Tensor* scales = source.constant(name);
  return scales != nullptr && scales->type() == DataType::kFloat32 ? element_count(scales->shape()) : 0;
}

bool has_constant_scales(const onnx::NodeProto& node, const Signature& signature, const OnnxSource& source) {
  const auto is_known = [&](int position) {
    const int64_t count = count_scales(source, input_at(node, position));
    const std::string zero_point = input_at(node, position + 1);
    const bool by_output = position == 4 && count > 1 && source.constant(node.input(position))->shape().size() == 1;
    return (count == 1 || by_output) && (zero_point.empty() || source.constant(zero_point) != nullptr);
  };
  const bool gives_float = signature.type == "Gemm" && input_at(node, signature.output).empty();
  const bool has_output = is_known(signature.output) && !input_at(node, signature.output + 1).empty();
  return (gives_float || has_output) && !signature.operands.empty() &&
         std::ranges::all_of(signature.operands, [&](int operand) { return is_known(operand + 1); });
}

void add_quantiser(const Strings& inputs, const std::string& output, OnnxSource& source) {
  *source.graph.add_node() = make_node("com.microsoft.QuantizeLinear", inputs, output);
}

bool expand_operator(const onnx::NodeProto& node, OnnxSource& source) {
  const std::optional<Signature> signature = signature_of(node);
  if (!signature || !has_constant_scales(node, *signature, source)) return false;
  Attributes attributes = read_attributes(node);
  if (signature->type == "Softmax") {
    // A QLinearSoftmax names the opset that it follows, and the two kinds of Softmax agree only on the last axis.
    const int64_t axis = integer_attribute(node, "axis", -1);
    if ((integer_attribute(node, "opset", source.opset) < 13) != (source.opset < 13) && axis != -1) return false;
    attributes = {{"axis", axis}};
  }
  attributes.erase("channels_last");

  Strings inputs;
  if (signature->type == "Where") inputs.push_back(node.input(0));
  for (const int i : signature->operands) {
    inputs.push_back(source.dequantised(node.input(i), *source.constant(node.input(i + 1)),
                                        source.constant(input_at(node, i + 2)), output_axis(node, *signature)));
  }
  if (signature->bias != 0 && !input_at(node, signature->bias).empty())
    inputs.push_back(dequantised_bias(node, *signature, source));

  const std::string scale = input_at(node, signature->output);
  const std::string result = scale.empty() ? node.output(0) : source.names.unique(node.output(0) + "/float");
  (*source.graph.add_node() = make_node(signature->type, inputs, result, attributes)).set_name(node.name());
  if (!scale.empty()) add_quantiser({result, scale, node.input(signature->output + 1)}, node.output(0), source);
  return true;
}

// The inputs that hold data, if the op treats stored integers as it would the real values; otherwise none.
std::vector<int> data_inputs(const onnx::NodeProto& node) {
  const std::string type = type_of(node);
  const OpInfo& op = info(op_of_type(type));
  const bool is_unary = selects_elements(type) || op.is(Trait::kArgExtreme) || op.op == Op::kResize;
  std::vector<int> positions;
  for (int i = 0; i < node.input_size(); ++i) {
    const bool is_data = type == "Concat" || type == "Clip" || type == "Max" || type == "Min" ||
                         (type == "Where" && i > 0) || (type == "Pad" && (i == 0 || i == 2)) || (is_unary && i == 0);
    if (is_data && !node.input(i).empty()) positions.push_back(i);
  }
  // These would fill with a stored 0, which stands for another number.
  const bool fills =
      (type == "Pad" && positions.size() < 2 && read_attributes(node).text("mode", "constant") == "constant") ||
      text_attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize";
  return fills || node.output().empty() ? std::vector<int>() : positions;
}

// The outputs that are data too. The others are indices.
Strings data_outputs(const onnx::NodeProto& node) {
  if (node.op_type() == "Split") return {node.output().begin(), node.output().end()};
  return node.op_type().starts_with("ArgM") ? Strings() : std::vector{node.output(0)};
}

// Converts the nodes that only move stored integers to float. Any scale would do, but with a neighbour's scale the
// QuantizeLinear and DequantizeLinear between the two nodes cancel.
class MoveExpander {
 public:
  explicit MoveExpander(OnnxSource& source) : source_(source) {
    const NodeProtos nodes = needed_nodes(source.graph);
    for (const onnx::NodeProto* node : nodes) {
      if (node->op_type() == "QuantizeLinear" && node->output_size() == 1) learn(*node, node->output(0));
      if (node->op_type() == "DequantizeLinear") learn(*node, input_at(*node, 0));
    }
    for (const onnx::NodeProto* node : nodes) share(*node);
    for (const onnx::NodeProto* node : nodes | std::views::reverse) share(*node);
  }

  bool expand(const onnx::NodeProto& node) {
    const std::vector<int> positions = data_inputs(node);
    if (positions.empty() || !parameters_.contains(node.input(positions.front()))) return false;
    const auto [scale, zero_point] = parameters_.at(node.input(positions.front()));
    onnx::NodeProto in_float = node;
    for (const int i : positions)
      in_float.set_input(i,
                         source_.dequantised(node.input(i), *source_.constant(scale), source_.constant(zero_point), 0));
    const Strings outputs = data_outputs(node);
    for (int i = 0; i < std::ssize(outputs); ++i) in_float.set_output(i, source_.names.unique(outputs[i] + "/float"));
    *source_.graph.add_node() = in_float;
    for (int i = 0; i < std::ssize(outputs); ++i)
      add_quantiser({in_float.output(i), scale, zero_point}, outputs[i], source_);
    return true;
  }

 private:
  struct Parameters {
    std::string scale;
    std::string zero_point;
  };

  void learn(const onnx::NodeProto& quantiser, const std::string& stored) {
    Parameters parameters{input_at(quantiser, 1), input_at(quantiser, 2)};
    if (count_scales(source_, parameters.scale) != 1 || !(source_.constant(parameters.scale)->values<float>()[0] > 0))
      return;
    if (parameters.zero_point.empty() && quantiser.op_type() == "QuantizeLinear" &&
        integer_attribute(quantiser, "output_dtype", 0) == 0)
      parameters.zero_point = source_.add_constant(stored + "/zero_point", Tensor(DataType::kUint8, {}));
    const Tensor* zero = source_.constant(parameters.zero_point);
    if (zero != nullptr && info(zero->type()).size <= 2) parameters_.emplace(stored, parameters);
  }

  void share(const onnx::NodeProto& node) {
    Strings names = map_to_vector(data_inputs(node), [&](int i) { return node.input(i); });
    if (names.empty()) return;
    std::ranges::copy(data_outputs(node), std::back_inserter(names));
    const auto known = std::ranges::find_if(names, [&](const std::string& name) { return parameters_.contains(name); });
    if (known == names.end()) return;
    for (const std::string& name : names) parameters_.emplace(name, parameters_.at(*known));
  }

  OnnxSource& source_;
  std::map<std::string, Parameters> parameters_;  // by the name of a tensor of stored integers
};

}  // namespace

void convert_to_qdq(OnnxSource& source) {
  source.rewrite([&](const onnx::NodeProto& node) { return expand_operator(node, source); });
  MoveExpander moves(source);
  source.rewrite([&](const onnx::NodeProto& node) { return moves.expand(node); });
}

}  // namespace hexane
