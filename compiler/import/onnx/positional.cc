// A language model's own ops, in standard ONNX.
#include <cmath>

#include "compiler/import/onnx/writer.h"
#include "compiler/ir/decompositions/attention.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

class PositionalWriter {
 public:
  PositionalWriter(GraphWriter& writer, const Graph& graph, const Node& node, const Strings& inputs,
                   const std::string& output)
      : writer_(writer), graph_(graph), node_(node), inputs_(inputs), output_(output), tokens_(shape(0)[1]) {}

  onnx::NodeProto& rope() {
    const bool is_long = tokens_ > node_.attributes.integer("short_context", tokens_);
    const std::span inv_freq = graph_.values[node_.inputs[is_long ? 2 : 1]].constant->values<float>();
    const auto [cosines, sines] = rope_tables(inv_freq, tokens_);
    return writer_.emit(node_.type(), {inputs_[0], constant(cosines), constant(sines)}, output_,
                        {{"interleaved", node_.attributes.integer("interleaved", 0)},
                         {"num_heads", shape(0)[2] / (2 * std::ssize(inv_freq))}});
  }

  onnx::NodeProto& attention() {
    Attributes attributes{
        {"is_causal", int64_t{1}}, {"kv_num_heads", shape(3)[1]}, {"q_num_heads", shape(0)[2] / shape(3)[3]}};
    for (const char* name : {"scale", "softcap"}) {
      if (node_.attributes.contains(name)) attributes[name] = node_.attributes.at(name);
    }
    Strings inputs{inputs_[0], inputs_[1], inputs_[2]};
    if (const int64_t window = node_.attributes.integer("window", tokens_); window < tokens_) {
      Tensor mask(DataType::kFloat32, {tokens_, tokens_});
      for (int64_t token = window; token < tokens_; ++token)
        std::ranges::fill(mask.values<float>().subspan(token * tokens_, token - window + 1), kMasked);
      inputs.push_back(constant(mask));
    }
    return writer_.emit(node_.type(), inputs, output_, attributes);
  }

  onnx::NodeProto& causal_conv() {
    const Attributes swap{{"perm", Shape{0, 2, 1}}};
    const std::string channels = add("Conv", {add("Transpose", {inputs_[0]}, swap), inputs_[1], inputs_[2]},
                                     {{"group", shape(0)[2]}, {"pads", Shape{shape(3)[0], 0}}});
    return writer_.emit("Transpose", {channels}, output_, swap);
  }

  // A Scan over the tokens. Each token's operands are [key heads, value heads for each, rows, columns], and broadcast.
  onnx::NodeProto& delta_rule() {
    const int64_t heads = shape(5)[0], key_dim = shape(5)[1], value_dim = shape(5)[2];
    const int64_t keys = (shape(0)[2] - heads * value_dim) / 2, groups = keys / key_dim, sharing = heads / groups;
    const auto part = [&](int64_t first, int64_t end, int64_t in_group, int64_t size) {
      return reshape(add("Slice", {inputs_[0], integer(first), integer(end), integer(2)}),
                     {tokens_, groups, in_group, 1, size});
    };
    const auto unit = [&](const std::string& rows) {
      const std::string squares = add("ReduceSumSquare", {rows, integer(-1)});
      return add("Div", {rows, add("Sqrt", {add("Add", {squares, scalar(kDeltaRuleEpsilon)})})});
    };
    const auto by_head = [&](const std::string& row) { return reshape(row, {tokens_, groups, sharing, 1, 1}); };
    const std::string rate =
        add("Mul", {add("Exp", {inputs_[3]}), add("Softplus", {add("Add", {inputs_[2], inputs_[4]})})});
    const Strings operands{constant({DataType::kFloat32, {groups, sharing, key_dim, value_dim}}),
                           add("Div", {unit(part(0, keys, 1, key_dim)), scalar(std::sqrt(key_dim))}),
                           unit(part(keys, 2 * keys, 1, key_dim)),
                           part(2 * keys, shape(0)[2], sharing, value_dim),
                           by_head(add("Sigmoid", {inputs_[1]})),
                           by_head(add("Exp", {add("Neg", {rate})}))};
    onnx::NodeProto& scan =
        writer_.emit("Scan", operands, writer_.fresh_name(output_), {{"num_scan_inputs", int64_t{5}}});
    scan.add_output(writer_.fresh_name(output_));
    write_delta_step(*add_attribute(scan, "body", onnx::AttributeProto::GRAPH).mutable_g());
    writer_.reshape(scan.output(1), graph_.values[node_.outputs[0]].shape, output_);
    return scan;
  }

 private:
  void write_delta_step(onnx::GraphProto& body) {
    body.set_name("token");
    const auto declared = [](onnx::ValueInfoProto& value, const std::string& name) {
      value.set_name(name);
      value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      return name;
    };
    const auto input = [&] { return declared(*body.add_input(), writer_.fresh_name(output_)); };
    const auto step = [&](const char* type, const Strings& inputs, const Attributes& attributes = {}) {
      return (*body.add_node() = make_node(type, inputs, writer_.fresh_name(output_), attributes)).output(0);
    };
    const std::string state = input(), query = input(), key = input(), value = input(), beta = input(), decay = input();
    const std::string decayed = step("Mul", {state, decay});
    const std::string change = step("Mul", {beta, step("Sub", {value, step("MatMul", {key, decayed})})});
    const std::string column = step("Transpose", {key}, {{"perm", Shape{0, 1, 3, 2}}});
    const std::string next = step("Add", {decayed, step("Mul", {column, change})});
    declared(*body.add_output(), next);
    declared(*body.add_output(), step("MatMul", {query, next}));
  }

  const Shape& shape(size_t input) const { return graph_.values[node_.inputs[input]].shape; }

  std::string add(const char* type, const Strings& inputs, const Attributes& attributes = {}) {
    return writer_.emit(type, inputs, writer_.fresh_name(output_), attributes).output(0);
  }
  std::string reshape(const std::string& input, const Shape& to) {
    return writer_.reshape(input, to, writer_.fresh_name(output_)).output(0);
  }
  std::string constant(const Tensor& tensor) { return writer_.constant(output_, tensor); }
  std::string integer(int64_t value) { return constant(make_tensor(DataType::kInt64, {1}, std::vector{value})); }
  std::string scalar(float value) { return constant(make_tensor(DataType::kFloat32, {}, std::vector{value})); }

  GraphWriter& writer_;
  const Graph& graph_;
  const Node& node_;
  const Strings& inputs_;
  const std::string& output_;
  const int64_t tokens_;
};

}  // namespace

onnx::NodeProto& GraphWriter::write_positional(const Node& node, const Strings& inputs, const std::string& output) {
  PositionalWriter writer(*this, graph_, node, inputs, output);
  if (node.op == Op::kRope) return writer.rope();
  if (node.op == Op::kCachedAttention) return writer.attention();
  return node.op == Op::kCausalConv ? writer.causal_conv() : writer.delta_rule();
}

}  // namespace hexane
