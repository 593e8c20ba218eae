// Every op, defined once. An op checks its inputs, gives its output's shape, and states the properties that passes
// ask about. All but Onnx have one output, and all but Onnx and Reshape take and give float tensors.
#pragma once

#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/base/tensor.h"

namespace hexane::ops {

using Shapes = std::span<const Shape>;
using Attributes = std::map<std::string, std::vector<int64_t>>;

// The properties' defaults.
struct Op {
  // Each output value is one of the input's, so both can share an encoding.
  static constexpr bool kSelects = false;
  // The output is computed afresh, so a Relu after it costs nothing.
  static constexpr bool kAbsorbsRelu = false;
  // Scaling a channel of every input by a positive factor scales that channel of the output alike.
  static constexpr bool kKeepsGains = false;

  int64_t macs(Shapes /*inputs*/, const Shape& /*output*/) const { return 0; }
  Attributes attributes() const { return {}; }
};

// An op whose inputs are the data, constant weights [outputs, ...] and a constant bias [outputs].
struct Weighted : Op {
  static constexpr bool kAbsorbsRelu = true;
  int64_t macs(Shapes inputs, const Shape& output) const;
};

// A window that slides over the axes after the first two.
struct Window {
  struct Axis {
    int64_t kernel;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;

    int64_t reach() const { return (kernel - 1) * dilation + 1; }
    void check() const;
  };
  std::vector<Axis> axes;
  bool round_up = false;  // ONNX's ceil_mode

  Shape slide(const Shape& input) const;
  int64_t taps() const;
  // For each tap, the share of the windows in which it lies on the input rather than on padding.
  std::vector<double> coverage(const Shape& input) const;
  Attributes attributes() const;  // as ONNX names them
};

struct Conv : Weighted {
  Window window;
  int64_t groups = 1;

  std::string type() const { return "Conv"; }
  Shape infer(Shapes inputs) const;
  Attributes attributes() const;
  size_t input_channel_axis(const Shape&) const { return 1; }
  size_t output_channel_axis(const Shape&) const { return 1; }
};

// Multiplies the last axis by a matrix or, if `transposed`, the first of two.
struct Linear : Weighted {
  static constexpr int64_t groups = 1;  // NOLINT(readability-identifier-naming): stands in for Conv's field
  bool transposed = false;

  std::string type() const { return "Gemm"; }
  Shape infer(Shapes inputs) const;
  Attributes attributes() const { return {{"transA", {transposed}}}; }
  size_t input_channel_axis(const Shape& input) const { return transposed ? 0 : input.size() - 1; }
  size_t output_channel_axis(const Shape& output) const { return output.size() - 1; }
};

// Broadcasts as NumPy does.
struct Add : Op {
  static constexpr bool kKeepsGains = true;
  static constexpr bool kAbsorbsRelu = true;
  std::string type() const { return "Add"; }
  Shape infer(Shapes inputs) const;
};

struct Relu : Op {
  static constexpr bool kKeepsGains = true;
  std::string type() const { return "Relu"; }
  Shape infer(Shapes inputs) const { return inputs[0]; }
};

struct MaxPool : Op {
  static constexpr bool kKeepsGains = true;
  static constexpr bool kSelects = true;
  Window window;

  std::string type() const { return "MaxPool"; }
  Shape infer(Shapes inputs) const { return window.slide(inputs[0]); }
  Attributes attributes() const { return window.attributes(); }
};

struct AveragePool : Op {
  static constexpr bool kKeepsGains = true;
  static constexpr bool kAbsorbsRelu = true;
  Window window;
  bool counts_padding = false;

  std::string type() const { return "AveragePool"; }
  Shape infer(Shapes inputs) const { return window.slide(inputs[0]); }
  Attributes attributes() const;
};

struct GlobalPool : Op {
  static constexpr bool kKeepsGains = true;
  Shape infer(Shapes inputs) const;
};

struct GlobalMaxPool : GlobalPool {
  static constexpr bool kSelects = true;
  std::string type() const { return "GlobalMaxPool"; }
};

struct GlobalAveragePool : GlobalPool {
  static constexpr bool kAbsorbsRelu = true;
  std::string type() const { return "GlobalAveragePool"; }
};

struct Reshape : Op {
  static constexpr bool kKeepsGains = true;
  static constexpr bool kSelects = true;
  Shape shape;

  std::string type() const { return "Reshape"; }
  Shape infer(Shapes inputs) const;
};

// An ONNX node that is none of the ops above. Engines read it by its type and attributes, and ONNX Runtime can run it.
struct Onnx : Op {
  using Setting = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;
  using Settings = std::map<std::string, Setting>;

  // What is at one of ONNX's positions. The node has a value for those that are kValue or kEmpty.
  enum class Slot { kValue, kEmpty, kOmitted, kUnused };

  // What a constant float input is, which decides how it is quantised.
  enum class Role { kOperand, kWeights, kBias, kParameter };

  std::string onnx_type;    // after its domain, unless that is the standard one: "Gelu", "com.microsoft.Gelu"
  Settings settings = {};   // its attributes
  std::string node = {};    // a serialised NodeProto with the attributes of other kinds, such as subgraphs
  std::string reason = {};  // why it is not one of the ops above; empty if no node of its type would be
  std::vector<Slot> input_slots = {};  // any further ones are kValue
  std::vector<Slot> output_slots = {};
  bool has_subgraphs = false;
  std::vector<std::string> captures = {};  // what its subgraphs call the last of the node's inputs
  double subgraph_macs = 0;                // over all the times that they run

  std::string type() const { return onnx_type; }
  int64_t macs(Shapes inputs, const Shape& output) const;

  int64_t integer(const std::string& name, int64_t fallback) const;
  float real(const std::string& name, float fallback) const;
  std::string text(const std::string& name, const std::string& fallback) const;
  // Empty if there is none.
  std::vector<int64_t> integers(const std::string& name) const;
  std::vector<float> reals(const std::string& name) const;

  // Of a Softmax or LogSoftmax. Before opset 13, it flattens all the axes from the given one on.
  struct SoftmaxAxis {
    int64_t given;
    bool flattens;
  };
  SoftmaxAxis softmax_axis(int64_t opset) const { return {integer("axis", opset < 13 ? 1 : -1), opset < 13}; }

  // Each output element depends only on the same element of the broadcast inputs.
  bool is_pointwise() const;
  bool selects() const;
  Role role(size_t input) const;
};

using Any =
    std::variant<Conv, Linear, Add, Relu, MaxPool, AveragePool, GlobalMaxPool, GlobalAveragePool, Reshape, Onnx>;

// A shape, split around one of its axes.
wire::Layout split_at(const Shape& shape, size_t axis);

}  // namespace hexane::ops
