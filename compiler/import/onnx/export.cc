// Writes a graph's nodes as an ONNX model, in QDQ form where they are quantised.
#include <set>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/onnx/tensors.h"
#include "compiler/import/onnx/writer.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

class Exporter : GraphWriter {
 public:
  using GraphWriter::GraphWriter;

  // A constant that is an input is not stored.
  void add_input(ValueId id) {
    declare(graph_.values[id], *proto_.add_input());
    written_.insert(id);
  }

  void add_node(const Node& own) {
    const Node node = in_onnx_form(graph_, own);
    node_prefix_ = node.name;
    Strings inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(read(node, i));
    Strings outputs;
    for (const ValueId id : node.outputs) {
      const std::string& name = graph_.values[id].name;
      outputs.push_back(encoding(node, id) != nullptr ? fresh_name(name) : name);
    }

    // An encoding that starts at zero does a Relu's work.
    const Encoding* first = encoding(node, node.outputs[0]);
    Strings results = outputs;
    if (node.relu && (first == nullptr || first->zero_point != 0)) results[0] = fresh_name(outputs[0]);
    write(node, inputs, results).set_name(node.name);
    if (results[0] != outputs[0]) emit("Relu", {results[0]}, outputs[0]);

    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      const Value& value = graph_.values[id];
      if (encoding(node, id) == nullptr) continue;
      if (value.stays_quantised) {
        convert("QuantizeLinear", outputs[i], *value.encoding, value.name);
      } else {
        round_trip(outputs[i], *encoding(node, id), rounded_[id] = value.name);
      }
    }
  }

  const std::string& read_float(ValueId id) {
    const Value& value = graph_.values[id];
    if (value.constant && written_.insert(id).second)
      write_tensor(value.name, *value.constant, *proto_.add_initializer());
    return value.name;
  }

 private:
  const Encoding* encoding(const Node& node, ValueId id) const {
    const Value& value = graph_.values[id];
    if (node.quantised && value.encoding) return &*value.encoding;
    if (node.type() == "EPContext") return nullptr;  // it rounds within itself
    return value.qdq && !value.constant ? &*value.qdq : nullptr;
  }

  std::string read(const Node& node, size_t input) {
    const ValueId id = node.inputs[input];
    const Value& value = graph_.values[id];
    if (encoding(node, id) == nullptr) return read_float(id);
    if (!rounded_.contains(id)) {
      const std::string& name = rounded_[id] = fresh_name(value.name);
      if (value.constant) {
        const bool inputs_first = input == 1 && node.type() == "ConvTranspose";
        Shape blocks = value.encoding->block > 0 ? value.constant->shape() : Shape();
        if (value.encoding->block > 0) blocks.at(1) /= value.encoding->block;
        convert("DequantizeLinear", constant(name, *value.constant, value.encoding->bits), *value.encoding, name,
                blocks, inputs_first ? 1 : 0);
      } else if (value.stays_quantised) {
        convert("DequantizeLinear", value.name, *value.encoding, name);
      } else {
        round_trip(value.name, *encoding(node, id), name);
      }
    }
    if (!node.conversions.contains(input)) return rounded_[id];
    return round_trip(rounded_[id], node.conversions.at(input), fresh_name(value.name));
  }

  // Returns the ONNX node that does the work.
  onnx::NodeProto& write(const Node& node, const Strings& inputs, const Strings& outputs) {
    if (node.op == Op::kReshape) return reshape(inputs[0], graph_.values[node.outputs[0]].shape, outputs[0]);
    if (node.op == Op::kLinear) return write_linear(node, inputs, outputs);
    if (node.is(Trait::kPositional)) return write_positional(node, inputs, outputs[0]);
    if (node.op != Op::kOpaque) return emit(node.type(), inputs, outputs[0], node.all_attributes());
    onnx::NodeProto& proto = *proto_.add_node();
    write_opaque(node, inputs, outputs, [&] { return fresh_name(outputs[0]); }, proto);
    return proto;
  }

  // Gemm takes only matrices, so any other input is reshaped.
  onnx::NodeProto& write_linear(const Node& node, Strings inputs, const Strings& outputs) {
    const auto rounded = [&](const std::string& name, const Encoding* to) {
      return to != nullptr ? round_trip(name, *to, fresh_name(name)) : name;
    };
    const Shape& shape = graph_.values[node.inputs[0]].shape;
    const bool matrix = shape.size() == 2;
    if (!matrix) {
      inputs[0] = rounded(reshape(inputs[0], {-1, shape.back()}, fresh_name(outputs[0])).output(0),
                          node.conversions.contains(0) ? &node.conversions.at(0) : encoding(node, node.inputs[0]));
    }
    const std::string product = matrix ? outputs[0] : fresh_name(outputs[0]);
    onnx::NodeProto& gemm =
        emit("Gemm", inputs, product, {{"transA", node.attributes.integer("transA", 0)}, {"transB", int64_t{1}}});
    if (!matrix)
      reshape(rounded(product, encoding(node, node.outputs[0])), graph_.values[node.outputs[0]].shape, outputs[0]);
    return gemm;
  }

  // Emits a QuantizeLinear or DequantizeLinear. Several scales have the shape `blocks`, or else go along `axis`.
  // Microsoft's forms of these ops take 4 and 16 bits whatever the model's opset, but no blocks.
  void convert(const char* type, const std::string& input, const Encoding& encoding, const std::string& output,
               const Shape& blocks = {}, int64_t axis = 0) {
    const bool by_row = blocks.empty() && encoding.scales.size() > 1;
    const Shape shape = by_row ? Shape{std::ssize(encoding.scales)} : blocks;
    const Tensor zero =
        converted(make_tensor(DataType::kInt32, {}, std::vector{encoding.zero_point}), encoding.stored_type());
    const Strings inputs{input, constant(output, make_tensor(DataType::kFloat32, shape, encoding.scales)),
                         constant(output, broadcast(zero, shape), encoding.bits)};
    if (blocks.empty()) {
      emit(type, inputs, output, by_row ? Attributes{{"axis", axis}} : Attributes{}).set_domain(kMicrosoftDomain);
    } else {
      emit(type, inputs, output, {{"axis", int64_t{1}}, {"block_size", encoding.block}});
    }
  }

  // Emits a QDQ pair, and returns `output`.
  std::string round_trip(const std::string& input, const Encoding& encoding, const std::string& output) {
    const std::string stored = fresh_name(output);
    convert("QuantizeLinear", input, encoding, stored);
    convert("DequantizeLinear", stored, encoding, output);
    return output;
  }

  std::set<ValueId> written_;
  std::map<ValueId, std::string> rounded_;  // each value's name after its QDQ pair
};

}  // namespace

std::vector<uint8_t> export_onnx(const Graph& graph, std::span<const Node> nodes, const std::vector<ValueId>& inputs,
                                 const std::vector<ValueId>& outputs, const std::vector<ValueId>& declared) {
  onnx::ModelProto model;
  model.ParseFromString(graph.onnx.model);
  if (graph.onnx.model.empty()) {
    model.set_ir_version(onnx::IR_VERSION_2024_3_25);
    model.add_opset_import()->set_version(graph.onnx.opset);
  }
  if (std::ranges::count(model.opset_import(), kMicrosoftDomain, &onnx::OperatorSetIdProto::domain) == 0)
    add_opset(model, kMicrosoftDomain, 1);

  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name("hexane");
  Exporter exporter(graph, proto);
  for (const ValueId id : inputs) exporter.add_input(id);
  for (const Node& node : nodes) exporter.add_node(node);
  for (const ValueId id : outputs) proto.add_output()->set_name(exporter.read_float(id));
  for (const ValueId id : declared) {
    const auto output = std::ranges::find(outputs, id);
    declare(graph.values[id],
            output != outputs.end() ? *proto.mutable_output(output - outputs.begin()) : *proto.add_value_info());
  }

  if (std::ranges::count(nodes, "EPContext", &Node::type) > 0) force_early_inlining(model);
  return serialised(model);
}

std::vector<uint8_t> with_outputs(Bytes model, const Strings& names) {
  onnx::ModelProto proto;
  if (model.size() > INT32_MAX || !proto.ParseFromArray(model.data(), static_cast<int>(model.size())))
    fail("the package has an ONNX model that is damaged; compile it again");
  proto.mutable_graph()->clear_output();
  for (const std::string& name : names) proto.mutable_graph()->add_output()->set_name(name);
  return serialised(proto);
}

}  // namespace hexane
