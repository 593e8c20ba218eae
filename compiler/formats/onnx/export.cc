#include <set>

#include "compiler/formats/onnx/onnx.h"
#include "compiler/formats/onnx/tensors.h"
#include "compiler/graph/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Strings = std::vector<std::string>;

class Exporter {
 public:
  Exporter(const Graph& graph, onnx::GraphProto& proto) : graph_(graph), proto_(proto) { proto.set_name("hexane"); }

  void add_input(ValueId id) {
    const Value& value = graph_.values[id];
    onnx::ValueInfoProto& input = *proto_.add_input();
    input.set_name(value.name);
    onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(static_cast<int>(value.type));
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t size : value.shape) shape.add_dim()->set_dim_value(size);
  }

  // ONNX Runtime infers the type.
  void add_output(ValueId id) { proto_.add_output()->set_name(use(id)); }

  void add_node(const Node& node) {
    Strings inputs;
    for (const ValueId id : node.inputs) inputs.push_back(use(id));
    const std::string& output = graph_.values[node.outputs[0]].name;
    const std::string result = node.relu ? helper_name(output) : output;
    std::visit([&](const auto& op) { write(op, node, inputs, result); }, node.op);
    if (node.relu) emit("Relu", {result}, output);
  }

 private:
  void write(const ops::Op&, const Node& node, const Strings& inputs, const std::string& output) {
    emit(node.type(), inputs, output, node.attributes()).set_name(node.name);
  }

  void write(const ops::Foreign& op, const Node& node, const Strings&, const std::string&) {
    onnx::NodeProto& proto = *proto_.add_node();
    proto.ParseFromString(op.node);
    proto.set_name(node.name);
  }

  void write(const ops::Reshape& op, const Node& node, const Strings& inputs, const std::string& output) {
    reshape(inputs[0], op.shape, output).set_name(node.name);
  }

  // Gemm takes only matrices.
  void write(const ops::Linear& op, const Node& node, Strings inputs, const std::string& output) {
    const Shape& shape = graph_.values[node.inputs[0]].shape;
    const bool matrix = shape.size() == 2;
    if (!matrix) inputs[0] = reshape(inputs[0], {-1, shape.back()}, helper_name(output)).output(0);
    const std::string product = matrix ? output : helper_name(output);
    emit("Gemm", inputs, product, {{"transA", {op.transposed}}, {"transB", {1}}}).set_name(node.name);
    if (!matrix) reshape(product, graph_.values[node.outputs[0]].shape, output);
  }

  onnx::NodeProto& reshape(const std::string& input, const Shape& shape, const std::string& output) {
    const std::string name = helper_name(output);
    write_tensor(name, make_tensor(DataType::kInt64, {std::ssize(shape)}, shape), *proto_.add_initializer());
    return emit("Reshape", {input, name}, output);
  }

  onnx::NodeProto& emit(const std::string& type, const Strings& inputs, const std::string& output,
                        const ops::Attributes& attributes = {}) {
    static const std::set<std::string> lists = {"kernel_shape", "strides", "dilations", "pads"};
    onnx::NodeProto& node = *proto_.add_node();
    node.set_op_type(type);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(output);
    for (const auto& [name, values] : attributes) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      if (lists.contains(name)) {
        attribute.set_type(onnx::AttributeProto::INTS);
        attribute.mutable_ints()->Assign(values.begin(), values.end());
      } else {
        attribute.set_type(onnx::AttributeProto::INT);
        attribute.set_i(values.front());
      }
    }
    return node;
  }

  const std::string& use(ValueId id) {
    const Value& value = graph_.values[id];
    if (value.constant && written_.insert(id).second)
      write_tensor(value.name, *value.constant, *proto_.add_initializer());
    return value.name;
  }

  std::string helper_name(const std::string& near) {
    std::string name;
    do name = formatted("{}/{}", near, ++helpers_);
    while (graph_.names.contains(name));
    return name;
  }

  const Graph& graph_;
  onnx::GraphProto& proto_;
  std::set<ValueId> written_;
  size_t helpers_ = 0;
};

}  // namespace

std::vector<uint8_t> export_onnx(const Graph& graph, std::span<const Node> nodes, const std::vector<ValueId>& inputs,
                                 const std::vector<ValueId>& outputs) {
  onnx::ModelProto model;
  model.ParseFromString(graph.onnx_header);
  Exporter exporter(graph, *model.mutable_graph());
  for (const ValueId id : inputs) exporter.add_input(id);
  for (const Node& node : nodes) exporter.add_node(node);
  for (const ValueId id : outputs) exporter.add_output(id);

  const size_t size = model.ByteSizeLong();
  if (size > INT32_MAX) fail("the float model takes {}, over ONNX's limit of 2 GB", format_bytes(size));
  std::vector<uint8_t> bytes(size);
  model.SerializeWithCachedSizesToArray(bytes.data());
  return bytes;
}

}  // namespace hexane
