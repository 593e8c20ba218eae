#include "compiler/engines/qnn/limits.h"

#include <algorithm>
#include <cmath>

#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/links.h"

namespace hexane::qnn {
namespace {

using Reason = std::optional<std::string>;

// The last of the node's parameters that is a float constant of this many elements.
const Tensor* float_parameter(const Graph& graph, const Node& node, size_t count) {
  const Tensor* found = nullptr;
  for (const ValueId id : std::span(node.inputs).subspan(1)) {
    const Tensor* constant = floats_of(graph, id);
    if (constant != nullptr && constant->values<float>().size() == count) found = constant;
  }
  return found;
}

Reason check_resize(const Graph& graph, const Node& node) {
  const Shape& from = graph.values[node.inputs[0]].shape;
  const Shape& to = graph.values[node.outputs[0]].shape;
  const Tensor* scales = float_parameter(graph, node, from.size());
  bool whole_factors = true;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    whole_factors &= from[axis] > 0 && to[axis] % from[axis] == 0;
    if (scales != nullptr && std::abs(scales->values<float>()[axis] * from[axis] - to[axis]) > 1e-3)
      return "QNN samples other pixels when a size times its scale is not whole";
  }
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
  const Tensor* value = float_parameter(graph, node, 1);
  if (!encoding || value == nullptr) return std::nullopt;
  const double stored = value->values<float>()[0] / encoding->scale() + static_cast<float>(encoding->zero_point);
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
