#include "compiler/engines/qnn/limits.h"

#include <algorithm>
#include <cmath>

#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/links.h"

namespace hexane::qnn {
namespace {

using Reason = std::optional<std::string>;

Reason check_resize(const Graph& graph, const Node& node) {
  const Shape& from = graph.values[node.inputs[0]].shape;
  const Shape& to = graph.values[node.outputs[0]].shape;
  const Tensor* scales = node.input(2) ? floats_of(graph, *node.input(2)) : nullptr;
  const Shape axes = node.attributes.integers("axes");
  for (size_t i = 0; scales != nullptr && i < scales->values<float>().size(); ++i) {
    const size_t axis = axes.empty() ? i : index_within(axes.at(i), from.size()).value();
    if (std::abs(scales->values<float>()[i] * from.at(axis) - to[axis]) > 1e-3)
      return "QNN samples other pixels when a size times its scale is not whole";
  }
  const bool whole_factors =
      std::ranges::equal(from, to, [](int64_t in, int64_t out) { return in > 0 && out % in == 0; });
  if (node.attributes.text("mode", "nearest") == "cubic" &&
      (node.attributes.real("cubic_coeff_a", -0.75F) != -0.75F || node.attributes.integer("exclude_outside", 0) != 0))
    return "QNN ignores cubic_coeff_a and exclude_outside";
  const std::string coordinates = node.attributes.text("coordinate_transformation_mode", "half_pixel");
  const std::string rounding = node.attributes.text("nearest_mode", "round_prefer_floor");
  const bool repeats_pixels = whole_factors && coordinates.ends_with("half_pixel") && rounding.starts_with("round");
  if (node.attributes.text("mode", "nearest") != "nearest" || repeats_pixels ||
      (coordinates == "asymmetric" && rounding == "floor"))
    return std::nullopt;
  return "QNN picks other nearest pixels in this mode; asymmetric with floor suits it";
}

Reason check_pad(const Graph& graph, const Node& node) {
  const std::optional<Encoding>& encoding = graph.values[node.inputs[0]].encoding;
  const std::optional<float> value = node.input(2) ? scalar_of(graph, *node.input(2)) : std::nullopt;
  if (!encoding || !value) return std::nullopt;
  const double stored = *value / encoding->scale() + static_cast<float>(encoding->zero_point);
  if (stored >= -0.5 && stored <= (1 << encoding->bits) - 0.5) return std::nullopt;
  return "QNN would clamp its constant to the input's range";
}

Reason check_transposed_convolution(const Graph& graph, const Node& node) {
  const Shape& from = graph.values[node.inputs[0]].shape;
  const Shape& kernel = graph.values[node.inputs[1]].shape;
  const Shape& to = graph.values[node.outputs[0]].shape;
  const auto setting = [&](const char* name, size_t axis, int64_t fallback) {
    const Shape values = node.attributes.integers(name);
    return axis - 2 < values.size() ? values[axis - 2] : fallback;
  };
  for (size_t axis = 2; axis < to.size(); ++axis) {
    const int64_t reach =
        (from[axis] - 1) * setting("strides", axis, 1) + (kernel[axis] - 1) * setting("dilations", axis, 1) + 1;
    if (to[axis] + setting("pads", axis, 0) > reach)
      return "QNN leaves noise in the output padding that no input reaches";
  }
  return std::nullopt;
}

Reason check_op(const Graph& graph, const Node& node) {
  if (node.has_subgraphs()) return "it has subgraphs";
  if (node.op == Op::kResize) return check_resize(graph, node);
  if (node.op == Op::kConvTranspose) return check_transposed_convolution(graph, node);
  if (node.op == Op::kPad) return check_pad(graph, node);
  if (node.window.round_up && node.attributes.integer("count_include_pad", 0) != 0)
    return "QNN miscounts windows with both ceil_mode and count_include_pad";
  if (node.is(Trait::kIndexed) && !graph.values[node.inputs.at(1)].constant)
    return "QNN misreads negative indices that are given at run time";
  return std::nullopt;
}

// A softmax is sensitive to differences of one, and a mask's huge constant can make a step larger than that.
bool is_too_coarse_for_softmax(const Graph& graph, const Node& node) {
  if (!node.is(Trait::kSoftmax)) return false;
  const std::optional<Encoding>& encoding = graph.values[node.inputs[0]].encoding;
  return encoding && encoding->scale() > 1;
}

}  // namespace

Reasons beyond_limits(const Graph& graph) {
  Reasons reasons = inexact_integer_nodes(graph);
  const Links links(graph);
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    if (const Reason reason = check_op(graph, node)) reasons[position] = *reason;
    const auto is_double = [&](ValueId id) { return graph.values[id].type == DataType::kFloat64; };
    if (std::ranges::any_of(values_of(node), is_double)) reasons[position] = "QNN has no float64";
    const auto is_empty = [&](ValueId id) { return !graph.values[id].constant && graph.values[id].bytes() == 0; };
    if (std::ranges::any_of(values_of(node), is_empty)) reasons[position] = "QNN has no empty tensors";
    if (is_too_coarse_for_softmax(graph, node)) {
      reasons[position] = "its input's range is too wide to quantise, as with a mask";
      if (const Node* producer = links.producer(node.inputs[0]);
          producer != nullptr && producer->outputs[0] == node.inputs[0])
        reasons[producer - graph.nodes.data()] = "a softmax needs its output in float";
    }
  }
  return reasons;
}

}  // namespace hexane::qnn
