#include "compiler/import/onnx/lift.h"

#include <cmath>
#include <limits>
#include <set>

#include "compiler/import/onnx/attributes.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/qdq.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

Tensor scaled(Tensor tensor, float factor) {
  for (float& value : tensor.values<float>()) value *= factor;
  return tensor;
}

class Lifter {
 public:
  Lifter(const OnnxNode& node, Graph& graph, Names& node_names) : node_(node), graph_(graph), node_names_(node_names) {}

  Lifted conv() {
    if (!constant(1) || (has(2) && !constant(2))) return "its weights or bias are not constant";
    const Shape weights = shape(1);
    if (weights.size() < 3) fail("its weights are {}; they need at least 3 dimensions", to_string(weights));
    const ops::Conv op{{}, window({weights.begin() + 2, weights.end()}), integer("group", 1)};
    const ValueId kernel = graph_.values[input(1)].given ? add_weights(*constant(1), 1) : input(1);
    return finish(op, {input(0), kernel, has(2) ? input(2) : no_bias(weights[0])});
  }

  // From opset 29 on, the first operand may have any rank.
  Lifted gemm() {
    if (shape(0).empty() || shape(1).size() != 2)
      fail("it cannot multiply {} by {}", to_string(shape(0)), to_string(shape(1)));
    if (constant(0) && constant(1)) return "only its bias is not constant";
    const float alpha = real("alpha", 1);
    const float beta = has(2) ? real("beta", 1) : 0;
    const bool turns_first = integer("transA", 0) != 0 && shape(0).size() > 1;
    const bool turns_second = integer("transB", 0) != 0;
    Builder build = builder();
    const bool linear_turns = turns_first && constant(1) && shape(0).size() == 2;
    const ValueId first = turns_first && !linear_turns ? build.swap_last_axes(input(0)) : input(0);
    ValueId result = 0;
    if (constant(1)) {
      const Tensor weights = scaled(turns_second ? *constant(1) : transposed(*constant(1)), alpha);
      result = build.add(ops::Linear{{}, linear_turns},
                         {first, add_weights(weights, 1, alpha), no_bias(weights.shape()[0])});
    } else {
      result = build.scale(build.matmul(first, turns_second ? build.swap_last_axes(input(1)) : input(1)), alpha);
    }
    if (beta == 0) return finish(build, result);
    const ValueId addend = constant(2) ? add("addend", scaled(*constant(2), beta)) : build.scale(input(2), beta);
    return finish(build, build.binary("Add", result, addend));
  }

  // ONNX Runtime lacks these two. As tanh(x / 2) (exp(x) + 1) and 2 asinh(x / 2 / sqrt(1 + x)), a tiny x is not lost.
  Lifted expm1() {
    Builder build = builder();
    const ValueId sum = build.binary("Sub", build.unary("Exp", input(0)), build.scalar(-1));
    return finish(build, build.binary("Mul", build.unary("Tanh", build.scale(input(0), 0.5)), sum));
  }

  Lifted log1p() {
    Builder build = builder();
    const ValueId sum = build.binary("Sub", input(0), build.scalar(-1));
    const ValueId root = build.unary("Sqrt", build.binary("Min", sum, build.scalar(std::numeric_limits<float>::max())));
    return finish(build, build.scale(build.unary("Asinh", build.binary("Div", build.scale(input(0), 0.5), root)), 2));
  }

  Lifted matmul() {
    if (constant(1) && shape(1).size() == 2) {
      return finish(ops::Linear{}, {input(0), add_weights(transposed(*constant(1)), 1), no_bias(shape(1)[1])});
    }
    if (constant(1) && shape(1).size() == 1) {
      const std::vector inputs{input(0), add_weights(constant(1)->reshaped({1, shape(1)[0]}), 1), no_bias(1)};
      return finish_reshaped(ops::Linear{}, inputs, node_.infer_shape());
    }
    if (constant(0) && shape(0).size() == 2 && shape(1).size() >= 2) {
      // Weights on the left mix the rows, as a convolution mixes channels.
      const wire::Layout rows = ops::split_at(shape(1), shape(1).size() - 2);
      const Shape weights{shape(0)[0], shape(0)[1], 1};
      const std::vector inputs{reshape(input(1), {rows.outer, rows.channels, rows.inner}),
                               add_weights(constant(0)->reshaped(weights), 0), no_bias(weights[0])};
      return finish_reshaped(ops::Conv{{}, {{{1}}}}, inputs, node_.infer_shape());
    }
    return "neither of its operands is a constant matrix";
  }

  // As a convolution with one weight for each channel, which a pass can then fold into the node before.
  Lifted batch_norm() {
    if (integer("training_mode", 0) != 0) return "it is in training mode";
    if (shape(0).size() < 2) return "its input has no channel axis";
    const int64_t channels = shape(0)[1];
    for (size_t i = 1; i <= 4; ++i) {
      if (!constant(i) || shape(i) != Shape{channels}) return "its statistics are not one constant for each channel";
    }
    const auto parameter = [&](size_t i, int64_t channel) { return constant(i)->values<float>()[channel]; };
    std::vector<float> gains(channels);
    std::vector<float> offsets(channels);
    for (int64_t c = 0; c < channels; ++c) {
      gains[c] = parameter(1, c) / std::sqrt(parameter(4, c) + real("epsilon", 1e-5F));
      offsets[c] = parameter(2, c) - parameter(3, c) * gains[c];
    }
    const bool matrix = shape(0).size() == 2;
    const ops::Conv op{{}, {std::vector<ops::Window::Axis>(matrix ? 1 : shape(0).size() - 2, {1})}, channels};
    Shape weights(op.window.axes.size() + 2, 1);
    weights[0] = channels;
    const std::vector inputs{matrix ? reshape(input(0), {shape(0)[0], channels, 1}) : input(0),
                             add("gains", make_tensor(DataType::kFloat32, weights, gains)),
                             add("offsets", make_tensor(DataType::kFloat32, {channels}, offsets))};
    return matrix ? finish_reshaped(op, inputs, shape(0)) : finish(op, inputs);
  }

  Lifted sum() { return finish(ops::Add{}, {input(0), input(1)}); }

  template <typename Op>
  Lifted unary() {
    return finish(Op{}, {input(0)});
  }

  Lifted max_pool() { return finish(ops::MaxPool{{}, window(integers("kernel_shape"))}, {input(0)}); }

  Lifted average_pool() {
    const ops::AveragePool op{{}, window(integers("kernel_shape")), integer("count_include_pad", 0) != 0};
    return finish(op, {input(0)});
  }

  // PyTorch's newer exporter writes global pools like this.
  template <typename Pool>
  Lifted reduce() {
    if (has(1) && !graph_.values[input(1)].constant) return "its axes are not constant";
    std::vector<int64_t> axes = integers("axes");
    if (has(1)) {
      const Tensor given = converted(*graph_.values[input(1)].constant, DataType::kInt64);
      axes.assign(given.values<int64_t>().begin(), given.values<int64_t>().end());
    }
    const int64_t rank = std::ssize(shape(0));
    std::set<int64_t> reduced;
    for (const int64_t axis : axes) reduced.insert(axis < 0 ? axis + rank : axis);
    if (rank < 3 || std::ssize(reduced) != rank - 2 || *reduced.begin() != 2 || *reduced.rbegin() != rank - 1) {
      return "it reduces other axes than all those after the channels";
    }
    if (integer("keepdims", 1) != 0) return finish(Pool{}, {input(0)});
    return finish_reshaped(Pool{}, {input(0)}, {shape(0)[0], shape(0)[1]});
  }

  Lifted any_reshape() { return finish(ops::Reshape{{}, node_.infer_shape()}, {input(0)}); }

  Lifted identity() { return finish(ops::Reshape{{}, shape(0)}, {input(0)}); }

  Lifted dropout() {
    const Tensor* training = has(2) ? graph_.values[input(2)].constant.get() : nullptr;
    if (has(2) && (training == nullptr || std::ranges::count(training->bytes(), 0) != 1))
      return "it is in training mode";
    return identity();
  }

 private:
  bool has(size_t i) const { return i < node_.inputs.size() && node_.inputs[i]; }

  ValueId input(size_t i) const {
    if (!has(i)) fail("its input {} is missing", i);
    return *node_.inputs[i];
  }

  Shape shape(size_t i) const { return graph_.values[input(i)].shape; }

  // Null unless the input is a float constant.
  const Tensor* constant(size_t i) const {
    const Value& value = graph_.values[input(i)];
    return value.type == DataType::kFloat32 ? value.constant.get() : nullptr;
  }

  int64_t integer(std::string_view name, int64_t fallback) const {
    return integer_attribute(node_.proto, name, fallback);
  }

  float real(std::string_view name, float fallback) const { return real_attribute(node_.proto, name, fallback); }

  std::vector<int64_t> integers(std::string_view name) const {
    const auto* attribute = find_attribute(node_.proto, name);
    return attribute != nullptr ? std::vector(attribute->ints().begin(), attribute->ints().end())
                                : std::vector<int64_t>();
  }

  std::vector<int64_t> integers(std::string_view name, size_t count, int64_t fallback) const {
    std::vector<int64_t> values = integers(name);
    if (values.empty()) values.assign(count, fallback);
    if (values.size() != count) fail("'{}' has {} values; it needs {}", name, values.size(), count);
    return values;
  }

  ops::Window window(const std::vector<int64_t>& kernel) const {
    const size_t rank = kernel.size();
    if (shape(0).size() != rank + 2)
      fail("a kernel of {} does not suit an input of {}", to_string(kernel), to_string(shape(0)));
    const std::vector strides = integers("strides", rank, 1);
    const std::vector dilations = integers("dilations", rank, 1);
    const std::vector pads = integers("pads", 2 * rank, 0);
    const std::string mode = text_attribute(node_.proto, "auto_pad");

    ops::Window result{.axes = {}, .round_up = integer("ceil_mode", 0) != 0};
    for (size_t i = 0; i < rank; ++i) {
      ops::Window::Axis axis{kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]};
      axis.check();
      if (mode == "VALID") {
        axis.pad_before = axis.pad_after = 0;
      } else if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
        const int64_t size = shape(0)[i + 2];
        const int64_t total = std::max<int64_t>((size - 1) / axis.stride * axis.stride + axis.reach() - size, 0);
        axis.pad_before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
        axis.pad_after = total - axis.pad_before;
      } else if (!mode.empty() && mode != "NOTSET") {
        fail("auto_pad is '{}', which ONNX does not define", mode);
      }
      result.axes.push_back(axis);
    }
    return result;
  }

  const std::string& output_name() const { return node_.proto.output(0); }
  std::string helper_value() { return graph_.names.unique(output_name()); }
  std::string helper_node() { return node_names_.unique(node_.name); }

  ValueId add(std::string_view role, Tensor tensor) {
    return graph_.add_constant(formatted("{}/{}", node_.name, role), std::move(tensor));
  }

  // Weights that were made from this input, times a factor.
  ValueId add_weights(Tensor weights, size_t source, float factor = 1) {
    std::optional<Encoding> given = graph_.values[input(source)].given;
    if (given) {
      for (float& scale : given->scales) scale *= std::abs(factor);
      given = given_for_weights(weights, given->scales);
    }
    const ValueId id = add("weights", std::move(weights));
    graph_.values[id].given = given;
    return id;
  }

  Builder builder() { return {graph_, node_.name, node_names_}; }

  ValueId finish(Builder& build, ValueId result) {
    build.name_main_node();
    graph_.values[result].name = output_name();
    return result;
  }

  ValueId no_bias(int64_t channels) { return add("bias", Tensor(DataType::kFloat32, {channels})); }

  ValueId reshape(ValueId value, Shape to) {
    return graph_.add_node(helper_node(), ops::Reshape{{}, std::move(to)}, {value}, helper_value());
  }

  ValueId finish(ops::Any op, std::vector<ValueId> inputs) {
    return graph_.add_node(node_.name, std::move(op), std::move(inputs), output_name());
  }

  ValueId finish_reshaped(ops::Any op, std::vector<ValueId> inputs, Shape to) {
    const ValueId result = graph_.add_node(node_.name, std::move(op), std::move(inputs), helper_value());
    return graph_.add_node(helper_node(), ops::Reshape{{}, std::move(to)}, {result}, output_name());
  }

  const OnnxNode& node_;
  Graph& graph_;
  Names& node_names_;
};

const std::map<std::string, Lifted (Lifter::*)()>& lifters() {
  static const std::map<std::string, Lifted (Lifter::*)()> table = {
      {"Add", &Lifter::sum},
      {"AveragePool", &Lifter::average_pool},
      {"BatchNormalization", &Lifter::batch_norm},
      {"Conv", &Lifter::conv},
      {"Dropout", &Lifter::dropout},
      {"Expm1", &Lifter::expm1},
      {"Flatten", &Lifter::any_reshape},
      {"Gemm", &Lifter::gemm},
      {"GlobalAveragePool", &Lifter::unary<ops::GlobalAveragePool>},
      {"GlobalMaxPool", &Lifter::unary<ops::GlobalMaxPool>},
      {"Identity", &Lifter::identity},
      {"Log1p", &Lifter::log1p},
      {"MatMul", &Lifter::matmul},
      {"MaxPool", &Lifter::max_pool},
      {"ReduceMax", &Lifter::reduce<ops::GlobalMaxPool>},
      {"ReduceMean", &Lifter::reduce<ops::GlobalAveragePool>},
      {"Relu", &Lifter::unary<ops::Relu>},
      {"Reshape", &Lifter::any_reshape},
      {"Squeeze", &Lifter::any_reshape},
      {"Unsqueeze", &Lifter::any_reshape},
  };
  return table;
}

}  // namespace

bool has_lifter(const onnx::NodeProto& node) { return node.domain().empty() && lifters().contains(node.op_type()); }

bool only_reshapes(const onnx::NodeProto& node) {
  const auto lifter = lifters().at(node.op_type());
  return lifter == &Lifter::any_reshape || lifter == &Lifter::identity;
}

Lifted lift(const OnnxNode& node, Graph& graph, Names& node_names) {
  return (Lifter(node, graph, node_names).*lifters().at(node.proto.op_type()))();
}

}  // namespace hexane
