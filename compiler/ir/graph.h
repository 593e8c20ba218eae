// The compiler's intermediate representation: a graph of nodes and values, with static shapes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/ops.h"
#include "compiler/ir/weights.h"
#include "compiler/ir/window.h"
#include "dsp/wire/memory.h"
#include "runtime/base/names.h"
#include "runtime/base/quantisation.h"
#include "runtime/base/tensor.h"

namespace hexane {

// real = scale * (stored - zero_point). Weights and biases have a scale for each index of their first axis.
struct Encoding {
  std::vector<float> scales;
  int zero_point = 0;
  int bits = 8;
  bool is_signed = false;
  int64_t block = 0;  // if not 0, weights also have a scale for each block of this size along axis 1

  float scale() const { return scales.front(); }

  // Four bits are held in eight.
  DataType stored_type() const {
    if (bits == 32) return DataType::kInt32;
    if (bits == 16) return is_signed ? DataType::kInt16 : DataType::kUint16;
    return is_signed ? DataType::kInt8 : DataType::kUint8;
  }
};

// A quantised constant holds the stored integers. A quantised activation keeps its float type.
struct Value : TensorSpec {
  std::shared_ptr<const Tensor> constant = {};
  std::optional<Encoding> encoding = {};
  // The QDQ encoding: what a model that came quantised rounds this value to. A constant stays float, on its steps.
  std::optional<Encoding> qdq = {};
  // An input or output that holds its stored integers.
  bool stays_quantised = false;
  // In place of a constant: weights that are read on demand. They stay float, whatever their encoding.
  std::shared_ptr<const LazyWeights> weights = {};
  // The engine keeps it from one run to the next, and the node that reads it updates it in place: a KV cache, say.
  bool is_state = false;

  // Whether each run gives the value anew, as an input or from a node.
  bool is_computed() const { return !constant && !weights && !is_state; }
  // The elements of a constant, or of weights.
  Tensor load() const { return weights ? weights->load(shape) : *constant; }
};

// What is at one of a node's positions. The node has a value for those that are kValue or kEmpty.
enum class Slot : uint8_t { kValue, kEmpty, kOmitted, kUnused };

// What import found out about a node, and export needs to write it again.
struct OnnxDetails {
  std::string type;                    // after its domain, unless that is the standard one: "com.microsoft.Gelu"
  std::string rest = {};               // a serialised NodeProto with its other attributes, such as subgraphs
  std::vector<Slot> input_slots = {};  // any further ones are kValue
  std::vector<Slot> output_slots = {};
  bool has_subgraphs = false;
  std::vector<std::string> captures = {};  // what its subgraphs call the last of the node's inputs

  // These stand in for an opaque node's row in the op table.
  std::string reason = {};  // why it is opaque; empty if every node of its type is
  Trait traits = Trait::kNone;
  double macs = 0;
};

// What a constant float input is, which decides how it is quantised.
enum class InputRole { kOperand, kWeights, kBias, kParameter };

struct Node {
  std::string name;
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs = {};
  Attributes attributes = {};
  Window window = {};                            // of a convolution or a pool
  std::shared_ptr<const OnnxDetails> onnx = {};  // may be null, unless the node is opaque
  bool relu = false;                             // applied to the output
  bool quantised = false;                        // it reads and writes its values in their encodings
  bool approximate = false;                      // the engine may leave out the product of two low bytes
  std::map<size_t, Encoding> conversions = {};   // the inputs that it reads in another encoding
  std::string float_reason = {};                 // why the user or auto keeps it in float, if they do

  // Whether it has any of these traits.
  bool is(Trait traits) const { return overlap(op == Op::kOpaque ? onnx->traits : info(op).traits, traits); }
  bool is_any(std::initializer_list<Op> ops) const { return std::ranges::count(ops, op) > 0; }
  bool has_subgraphs() const { return onnx && onnx->has_subgraphs; }
  bool stays_float() const { return !float_reason.empty(); }
  InputRole role(size_t input) const;
  Attributes all_attributes() const;  // with those of its window

  // By ONNX's position. None for an input or output that is left out, an empty input, and an unused output.
  std::optional<ValueId> input(size_t position) const;
  std::optional<ValueId> output(size_t position) const;

  // For messages: the op as the model names it, and "node 'conv1' (Conv)".
  std::string type() const;
  std::string description() const;
};

// The opsets that a graph is exported in. Only import and export look inside.
struct OnnxHeader {
  std::string model = {};  // a serialised ModelProto with no graph; empty unless the graph was imported
  int opset = 23;          // of the standard domain
};

// An output that is an input of the next run: a stream's state.
struct Tie {
  ValueId output;
  ValueId input;
};

// An output that is padded with zeros along an axis, and the one that has its true length. Both are by position.
struct BoundedOutput {
  size_t output;
  size_t axis;
  size_t length;
};

// Nodes are in an order that they can run in. Every shape is static.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::string name = "forward";  // of the method
  Names names;                   // of values
  OnnxHeader onnx;
  std::vector<BoundedOutput> bounded_outputs;
  std::vector<Tie> ties;  // made after the passes, which do not keep them up

  // The value's name must be new: `names` makes unique ones.
  ValueId add_value(Value value);
  ValueId add_constant(const std::string& name_wish, Tensor tensor);

  // Gives the node constants of its own, since others may share the old ones.
  void replace_weights(Node& node, Tensor weights, Tensor bias);

  // Appends a node, with one new output whose shape comes from the op's rule. A Reshape, or an op with no rule, is
  // given its shape.
  ValueId add_node(Node node, std::string output_name, std::optional<Shape> shape = {});

  std::vector<TensorSpec> specs(const std::vector<ValueId>& ids) const;
  int64_t macs(const Node& node) const;
  bool has_state() const { return std::ranges::any_of(values, &Value::is_state); }
};

// Fails, naming the node or value, unless: each value is defined once and before it is read; no two nodes, or values
// in use, share a name; and each node has only its op's attributes, and the shape that its op's rule gives.
void verify(const Graph& graph);

constexpr std::string_view kGraphSignature = "hexane graph ";

// The graph as text for people to read, with a line for each input, constant and node:
//   %y: float32[1,8] {u8, scale 0.02, zero 0} = Linear(%x, %w, %b) transA=0 relu quantised  # fc1
std::string to_string(const Graph& graph);

// A node's attributes, with those of its window: "axis=1 perm=[0,2,1]".
std::string attributes_text(const Node& node);

inline size_t position_in(const std::vector<ValueId>& ids, ValueId id) {
  return std::ranges::find(ids, id) - ids.begin();
}

// A copy of a tensor's elements, which must be of type T.
template <typename T = float>
std::vector<T> vector_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

// A shape, split around one of its axes.
wire::Layout split_at(const Shape& shape, size_t axis);

// Calls `visit` with each element's channel and position.
void for_each_element(const wire::Layout& layout, auto visit) {
  size_t position = 0;
  for (size_t outer = 0; outer < layout.outer; ++outer) {
    for (size_t channel = 0; channel < layout.channels; ++channel) {
      for (size_t i = 0; i < layout.inner; ++i) visit(channel, position++);
    }
  }
}

// The position of a pixel's first channel. Each further channel is `layout.inner` after the one before.
inline size_t pixel_offset(const wire::Layout& layout, size_t pixel) {
  return pixel / layout.inner * layout.channels * layout.inner + pixel % layout.inner;
}

// For an op with constant weights: its input and output, split around their channel axes.
struct Channels {
  wire::Layout input;
  wire::Layout output;
  size_t input_axis;
  size_t output_axis;
  uint32_t groups;
  size_t row;  // weights for each output channel

  bool is_depthwise() const { return groups > 1 && groups == input.channels && groups == output.channels; }

  // Calls `visit` with the index of each weight of an output channel, and the input channel that it multiplies.
  void for_each_weight(size_t output_channel, auto visit) const {
    const size_t group_inputs = input.channels / groups;
    const size_t first = output_channel / (output.channels / groups) * group_inputs;
    const size_t taps = row / group_inputs;
    size_t index = output_channel * row;
    for (size_t channel = first; channel < first + group_inputs; ++channel) {
      for (size_t tap = 0; tap < taps; ++tap) visit(index++, channel);
    }
  }
};
std::optional<Channels> channels_of(const Graph& graph, const Node& node);

}  // namespace hexane
