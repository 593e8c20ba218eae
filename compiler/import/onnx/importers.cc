// The rules that import ONNX nodes as Conv, Linear, pools, Reshape or several ops.
#include <cmath>
#include <limits>
#include <set>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/node_session.h"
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

class NodeImporter {
 public:
  NodeImporter(const onnx::NodeProto& proto, const Node& node, Graph& graph, Names& node_names)
      : proto_(proto), node_(node), graph_(graph), node_names_(node_names) {}

  Imported conv() {
    if (!constant(1) || (has(2) && !constant(2))) return "its weights or bias are not constant";
    const Shape weights = shape(1);
    if (weights.size() < 3) fail("its weights are {}; they need at least 3 dimensions", to_string(weights));
    const Window taps = window({weights.begin() + 2, weights.end()});
    const ValueId kernel = graph_.values[input(1)].qdq ? add_weights(*constant(1), 1) : input(1);
    return finish(Op::kConv, {input(0), kernel, has(2) ? input(2) : no_bias(weights[0])},
                  {{"group", integer("group", 1)}}, taps);
  }

  // From opset 29 on, the first operand may have any rank.
  Imported gemm() {
    if (shape(0).empty() || shape(1).size() != 2)
      fail("it cannot multiply {} by {}", to_string(shape(0)), to_string(shape(1)));
    if (constant(0) && constant(1)) return "only its bias is not constant";
    const float alpha = real("alpha", 1);
    const float beta = has(2) ? real("beta", 1) : 0;
    const bool transposes_first = integer("transA", 0) != 0 && shape(0).size() > 1;
    const bool transposes_second = integer("transB", 0) != 0;
    Builder build = builder();
    const bool linear_transposes = transposes_first && constant(1) && shape(0).size() == 2;
    const ValueId first = transposes_first && !linear_transposes ? build.swap_last_axes(input(0)) : input(0);
    ValueId result = 0;
    if (constant(1)) {
      const Tensor weights = scaled(transposes_second ? *constant(1) : transposed(*constant(1)), alpha);
      result = build.add(Op::kLinear, {first, add_weights(weights, 1, alpha), no_bias(weights.shape()[0])},
                         {{"transA", int64_t{linear_transposes}}});
    } else {
      result = build.scale(build.matmul(first, transposes_second ? build.swap_last_axes(input(1)) : input(1)), alpha);
    }
    if (beta == 0) return finish(build, result);
    const ValueId addend = constant(2) ? add("addend", scaled(*constant(2), beta)) : build.scale(input(2), beta);
    return finish(build, build.add(Op::kAdd, {result, addend}));
  }

  // ONNX Runtime lacks these two. As tanh(x / 2) (exp(x) + 1) and 2 asinh(x / 2 / sqrt(1 + x)), a tiny x is not lost.
  Imported expm1() {
    Builder build = builder();
    const ValueId sum = build.add(Op::kSub, {build.add(Op::kExp, {input(0)}), build.scalar(-1)});
    return finish(build, build.add(Op::kMul, {build.add(Op::kTanh, {build.scale(input(0), 0.5)}), sum}));
  }

  Imported log1p() {
    Builder build = builder();
    const ValueId sum = build.add(Op::kSub, {input(0), build.scalar(-1)});
    const ValueId root =
        build.add(Op::kSqrt, {build.add(Op::kMin, {sum, build.scalar(std::numeric_limits<float>::max())})});
    return finish(build,
                  build.scale(build.add(Op::kAsinh, {build.add(Op::kDiv, {build.scale(input(0), 0.5), root})}), 2));
  }

  Imported matmul() {
    if (constant(1) && shape(1).size() == 2) {
      return finish(Op::kLinear, {input(0), add_weights(transposed(*constant(1)), 1), no_bias(shape(1)[1])});
    }
    if (constant(1) && shape(1).size() == 1) {
      const std::vector inputs{input(0), add_weights(constant(1)->reshaped({1, shape(1)[0]}), 1), no_bias(1)};
      return finish_reshaped(inferred_shape(), Op::kLinear, inputs);
    }
    if (constant(0) && shape(0).size() == 2 && shape(1).size() >= 2) {
      // Weights on the left mix the rows, as a convolution mixes channels.
      const wire::Layout rows = split_at(shape(1), shape(1).size() - 2);
      const Shape weights{shape(0)[0], shape(0)[1], 1};
      const std::vector inputs{reshape(input(1), {rows.outer, rows.channels, rows.inner}),
                               add_weights(constant(0)->reshaped(weights), 0), no_bias(weights[0])};
      return finish_reshaped(inferred_shape(), Op::kConv, inputs, {{"group", int64_t{1}}}, {{{1}}});
    }
    return "neither of its operands is a constant matrix";
  }

  // As a convolution with one weight for each channel, which a pass can then fold into the node before.
  Imported batch_norm() {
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
    const Window taps{std::vector<Window::Axis>(matrix ? 1 : shape(0).size() - 2, {1})};
    const Attributes groups{{"group", channels}};
    Shape weights(taps.axes.size() + 2, 1);
    weights[0] = channels;
    const std::vector inputs{matrix ? reshape(input(0), {shape(0)[0], channels, 1}) : input(0),
                             add("gains", make_tensor(DataType::kFloat32, weights, gains)),
                             add("offsets", make_tensor(DataType::kFloat32, {channels}, offsets))};
    return matrix ? finish_reshaped(shape(0), Op::kConv, inputs, groups, taps)
                  : finish(Op::kConv, inputs, groups, taps);
  }

  Imported sum() { return finish(Op::kAdd, {input(0), input(1)}); }

  template <Op kOp>
  Imported unary() {
    return finish(kOp, {input(0)});
  }

  Imported max_pool() { return finish(Op::kMaxPool, {input(0)}, {}, window(integers("kernel_shape"))); }

  Imported average_pool() {
    const Attributes attributes{{"count_include_pad", int64_t{integer("count_include_pad", 0) != 0}}};
    return finish(Op::kAveragePool, {input(0)}, attributes, window(integers("kernel_shape")));
  }

  // PyTorch's newer exporter writes global pools as reductions.
  template <Op kPool>
  Imported reduce() {
    if (has(1) && !graph_.values[input(1)].constant) return "its axes are not constant";
    const Shape axes = has(1) ? integers_of(graph_, input(1)).value_or(Shape()) : integers("axes");
    const int64_t rank = std::ssize(shape(0));
    std::set<int64_t> reduced;
    for (const int64_t axis : axes) reduced.insert(axis < 0 ? axis + rank : axis);
    if (rank < 3 || std::ssize(reduced) != rank - 2 || *reduced.begin() != 2 || *reduced.rbegin() != rank - 1) {
      return "it reduces other axes than all those after the channels";
    }
    if (integer("keepdims", 1) != 0) return finish(kPool, {input(0)});
    return finish_reshaped({shape(0)[0], shape(0)[1]}, kPool, {input(0)});
  }

  Imported any_reshape() { return finish_as(inferred_shape()); }

  Imported identity() { return finish_as(shape(0)); }

  Imported dropout() {
    const Tensor* training = has(2) ? graph_.values[input(2)].constant.get() : nullptr;
    if (has(2) && (training == nullptr || std::ranges::count(training->bytes(), 0) != 1))
      return "it is in training mode";
    return identity();
  }

 private:
  bool has(size_t i) const { return !input_at(proto_, static_cast<int>(i)).empty(); }

  ValueId input(size_t i) const {
    if (!has(i)) fail("its input {} is missing", i);
    return node_.inputs[i - std::ranges::count(std::span(node_.onnx->input_slots).first(i), Slot::kOmitted)];
  }

  Shape shape(size_t i) const { return graph_.values[input(i)].shape; }

  // Null unless the input is a float constant.
  const Tensor* constant(size_t i) const { return floats_of(graph_, input(i)); }

  Shape inferred_shape() const {
    const NodeSession::Specs specs = NodeSession(graph_, node_, {output_name()}).inferred();
    if (!specs) fail("ONNX Runtime cannot infer the shape of its output");
    return specs->front().shape;
  }

  int64_t integer(std::string_view name, int64_t fallback) const { return node_.attributes.integer(name, fallback); }
  float real(std::string_view name, float fallback) const { return node_.attributes.real(name, fallback); }
  std::vector<int64_t> integers(std::string_view name) const { return node_.attributes.integers(name); }

  std::vector<int64_t> integers(std::string_view name, size_t count, int64_t fallback) const {
    std::vector<int64_t> values = integers(name);
    if (values.empty()) values.assign(count, fallback);
    if (values.size() != count) fail("'{}' has {} values; it needs {}", name, values.size(), count);
    return values;
  }

  Window window(const std::vector<int64_t>& kernel) const {
    const size_t rank = kernel.size();
    if (shape(0).size() != rank + 2)
      fail("a kernel of {} does not suit an input of {}", to_string(kernel), to_string(shape(0)));
    const std::vector strides = integers("strides", rank, 1);
    const std::vector dilations = integers("dilations", rank, 1);
    const std::vector pads = integers("pads", 2 * rank, 0);
    const std::string mode = node_.attributes.text("auto_pad", "");

    Window result{.axes = {}, .round_up = integer("ceil_mode", 0) != 0};
    for (size_t i = 0; i < rank; ++i) {
      Window::Axis axis{kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]};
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

  const std::string& output_name() const { return proto_.output(0); }
  std::string helper_value() { return graph_.names.unique(output_name()); }
  std::string helper_node() { return node_names_.unique(node_.name); }

  ValueId add(std::string_view role, Tensor tensor) {
    return graph_.add_constant(formatted("{}/{}", node_.name, role), std::move(tensor));
  }

  // Adds weights that were made from input `source` times a factor, with that input's QDQ encoding.
  ValueId add_weights(Tensor weights, size_t source, float factor = 1) {
    std::optional<Encoding> qdq = graph_.values[input(source)].qdq;
    if (qdq) {
      for (float& scale : qdq->scales) scale *= std::abs(factor);
      qdq = qdq_for_weights(weights, qdq->scales);
    }
    const ValueId id = add("weights", std::move(weights));
    graph_.values[id].qdq = qdq;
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
    return graph_.add_node({helper_node(), Op::kReshape, {value}}, helper_value(), std::move(to));
  }

  ValueId finish(Op op, const std::vector<ValueId>& inputs, const Attributes& attributes = {},
                 const Window& taps = {}) {
    return graph_.add_node({node_.name, op, inputs, {}, attributes, taps}, output_name());
  }

  ValueId finish_as(Shape to) {
    return graph_.add_node({node_.name, Op::kReshape, {input(0)}}, output_name(), std::move(to));
  }

  ValueId finish_reshaped(Shape to, Op op, const std::vector<ValueId>& inputs, const Attributes& attributes = {},
                          const Window& taps = {}) {
    const ValueId result = graph_.add_node({node_.name, op, inputs, {}, attributes, taps}, helper_value());
    return graph_.add_node({helper_node(), Op::kReshape, {result}}, output_name(), std::move(to));
  }

  const onnx::NodeProto& proto_;
  const Node& node_;
  Graph& graph_;
  Names& node_names_;
};

struct ImportRule {
  std::string_view type;
  Imported (NodeImporter::*import)();
  std::string_view attributes = {};  // the attributes that the rule understands, each between spaces
};

constexpr ImportRule kImportRules[] = {
    {"Add", &NodeImporter::sum},
    {"AveragePool", &NodeImporter::average_pool,
     " auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides "},
    {"BatchNormalization", &NodeImporter::batch_norm, " epsilon momentum spatial training_mode "},
    {"Conv", &NodeImporter::conv, " auto_pad dilations group kernel_shape pads strides "},
    {"Dropout", &NodeImporter::dropout, " ratio seed "},
    {"Expm1", &NodeImporter::expm1},
    {"Flatten", &NodeImporter::any_reshape, " axis "},
    {"Gemm", &NodeImporter::gemm, " alpha beta transA transB "},
    {"GlobalAveragePool", &NodeImporter::unary<Op::kGlobalAveragePool>},
    {"GlobalMaxPool", &NodeImporter::unary<Op::kGlobalMaxPool>},
    {"Identity", &NodeImporter::identity},
    {"Log1p", &NodeImporter::log1p},
    {"MatMul", &NodeImporter::matmul},
    {"MaxPool", &NodeImporter::max_pool, " auto_pad ceil_mode dilations kernel_shape pads storage_order strides "},
    {"ReduceMax", &NodeImporter::reduce<Op::kGlobalMaxPool>, " axes keepdims noop_with_empty_axes "},
    {"ReduceMean", &NodeImporter::reduce<Op::kGlobalAveragePool>, " axes keepdims noop_with_empty_axes "},
    {"Relu", &NodeImporter::unary<Op::kRelu>},
    {"Reshape", &NodeImporter::any_reshape, " allowzero "},
    {"Squeeze", &NodeImporter::any_reshape, " axes "},
    {"Unsqueeze", &NodeImporter::any_reshape, " axes "},
};

}  // namespace

Imported import_node(const onnx::NodeProto& proto, const Node& opaque, const Strings& outputs, Graph& graph,
                     Names& node_names) {
  const ImportRule* rule = std::ranges::find(kImportRules, type_of(proto), &ImportRule::type);
  if (rule == std::end(kImportRules)) return "";
  if (input_at(proto, 0).empty()) fail("it has no input");
  const bool takes_any_type = rule->import == &NodeImporter::any_reshape || rule->import == &NodeImporter::identity;
  for (const ValueId id : opaque.inputs) {
    const Value& input = graph.values[id];
    const bool is_data = id == opaque.inputs[0];
    if (input.bytes() == 0 && (input.type == DataType::kFloat32 || is_data)) return "an input is empty";
    if (input.type != DataType::kFloat32 && (is_data ? !takes_any_type : !input.constant))
      return formatted("its input '{}' is {}, not a float32 or a constant", input.name, info(input.type).name);
  }
  if (outputs != Strings{proto.output(0)}) return "more than its first output is used";
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (rule->attributes.find(" " + attribute.name() + " ") == rule->attributes.npos)
      return formatted("Hexane does not know its attribute '{}'", attribute.name());
  }
  return (NodeImporter(proto, opaque, graph, node_names).*rule->import)();
}

}  // namespace hexane
