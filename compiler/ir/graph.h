#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/ops.h"
#include "runtime/base/names.h"
#include "runtime/base/tensor.h"

namespace hexane {

using ValueId = uint32_t;

// real = scale * (stored - zero_point). Weights and biases have a scale for each index of their first axis.
struct Encoding {
  std::vector<float> scales;
  int zero_point = 0;
  int bits = 8;
  bool is_signed = false;
  int64_t block = 0;  // if not 0, weights have a scale for every so many along their second axis too

  float scale() const { return scales.front(); }

  // Four bits are held in eight.
  DataType stored_type() const {
    if (bits == 32) return DataType::kInt32;
    if (bits == 16) return is_signed ? DataType::kInt16 : DataType::kUint16;
    return is_signed ? DataType::kInt8 : DataType::kUint8;
  }
};

struct Interval {
  float low = -INFINITY;
  float high = INFINITY;

  float clamp(float value) const { return std::clamp(value, low, high); }
  Interval clamp(Interval other) const { return {clamp(other.low), clamp(other.high)}; }
  Interval hull(Interval other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  Interval scaled(float factor) const {
    return factor < 0 ? Interval{high * factor, low * factor} : Interval{low * factor, high * factor};
  }
  bool is_finite() const { return std::isfinite(high - low); }
};

// A quantised constant holds the stored integers. A quantised activation keeps its float type.
struct Value : TensorSpec {
  std::shared_ptr<const Tensor> constant = {};
  std::optional<Encoding> encoding = {};
  // After equalising: the source model's value is this one times a gain for each index of an axis.
  std::vector<float> gains = {};
  size_t gain_axis = 1;
  // Its readers cannot tell anything beyond this from its ends, so its encoding may saturate there.
  Interval felt = {};
  // The encoding that a model which is already quantised rounds this value to. A constant stays float, on its steps.
  std::optional<Encoding> given = {};
  // An intermediate of an op that a pass has spelt out, which keeps 16 bits under any recipe.
  bool delicate = false;
  // Its encoding spans this even if the samples do not.
  Interval room = {0, 0};
  // An input or output that holds its stored integers.
  bool stays_quantised = false;
};

struct Node {
  std::string name;
  ops::Any op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  bool relu = false;                            // applied to the output
  bool quantised = false;                       // it reads and writes its values in their encodings
  std::map<size_t, Encoding> conversions = {};  // the inputs that it reads in another encoding
  std::string float_reason = {};                // why the user or auto keeps it in float, if they do

  std::string type() const;
  ops::Attributes attributes() const;
  bool is_pointwise() const;
  bool selects() const;
  bool absorbs_relu() const;
  bool keeps_gains() const;
  bool stays_float() const { return !float_reason.empty(); }

  // By ONNX's positions. None where one is left out, an input is an empty tensor, or an output is unused.
  std::optional<ValueId> onnx_input(size_t position) const;
  std::optional<ValueId> onnx_output(size_t position) const;

  // "node 'conv1' (Conv)"
  std::string description() const;
};

// Nodes are in an order that they can run in. Every shape is static.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Names names;              // of values
  std::string onnx_header;  // a serialised ModelProto with no graph: the opsets of an imported model
  int opset = 0;            // of the standard domain

  // The name must be new; `names` gives such.
  ValueId add_value(Value value);
  ValueId add_constant(const std::string& name_wish, Tensor tensor);

  // Gives the node constants of its own, since others may share the old ones.
  void replace_weights(Node& node, Tensor weights, Tensor bias);

  // Checks the inputs against the op, and infers its output.
  ValueId add_node(std::string name, ops::Any op, std::vector<ValueId> node_inputs, std::string output_name);
  // The op is as `opset` has it: {{}, "Softmax", {{"axis", int64_t{1}}}}. Nothing is checked.
  ValueId add_onnx_node(std::string name, ops::Onnx op, std::vector<ValueId> node_inputs, TensorSpec output);

  std::vector<Shape> shapes(const std::vector<ValueId>& ids) const;
  std::vector<TensorSpec> specs(const std::vector<ValueId>& ids) const;
  int64_t macs(const Node& node) const;
};

// For an op with weights: its input and output, split around their channel axes.
struct Channels {
  wire::Layout input;
  wire::Layout output;
  size_t input_axis;
  size_t output_axis;
  uint32_t groups;
  size_t row;  // weights for each output channel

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
