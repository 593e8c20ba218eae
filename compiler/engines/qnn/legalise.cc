#include "compiler/engines/qnn/legalise.h"

#include <algorithm>
#include <cmath>

namespace hexane::qnn {
namespace {

using Reason = std::optional<std::string>;

// QNN rounds a pool's size up differently from ONNX, and miscounts the last windows.
void pad_instead_of_rounding(ops::Window& window, const Shape& input) {
  const Shape output = window.slide(input);
  for (size_t i = 0; i < window.axes.size() && window.round_up; ++i) {
    ops::Window::Axis& axis = window.axes[i];
    axis.pad_after =
        std::max<int64_t>((output[i + 2] - 1) * axis.stride + axis.reach() - axis.pad_before - input[i + 2], 0);
  }
  window.round_up = false;
}

// The last of the node's parameters that is a float constant of this many elements.
const Tensor* float_parameter(const Graph& graph, const Node& node, size_t count) {
  const Tensor* found = nullptr;
  for (const ValueId id : std::span(node.inputs).subspan(1)) {
    const Tensor* constant = graph.values[id].constant.get();
    if (constant != nullptr && constant->type() == DataType::kFloat32 && constant->values<float>().size() == count)
      found = constant;
  }
  return found;
}

Reason check_resize(const Graph& graph, const Node& node, const ops::Onnx& op) {
  const Shape& from = graph.values[node.inputs[0]].shape;
  const Shape& to = graph.values[node.outputs[0]].shape;
  const Tensor* scales = float_parameter(graph, node, from.size());
  bool whole_factors = true;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    whole_factors &= from[axis] > 0 && to[axis] % from[axis] == 0;
    if (scales != nullptr && std::abs(scales->values<float>()[axis] * from[axis] - to[axis]) > 1e-3) {
      return "QNN samples other pixels when a size times its scale is not whole";
    }
  }
  if (op.text("mode", "nearest") == "cubic" &&
      (op.real("cubic_coeff_a", -0.75F) != -0.75F || op.integer("exclude_outside", 0) != 0))
    return "QNN ignores cubic_coeff_a and exclude_outside";
  const std::string coordinates = op.text("coordinate_transformation_mode", "half_pixel");
  const std::string rounding = op.text("nearest_mode", "round_prefer_floor");
  const bool repeats_pixels = whole_factors && coordinates.ends_with("half_pixel") && rounding.starts_with("round");
  if (op.text("mode", "nearest") != "nearest" || repeats_pixels || (coordinates == "asymmetric" && rounding == "floor"))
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

Reason check_foreign(const Graph& graph, const Node& node, const ops::Onnx& op) {
  if (op.has_subgraphs) return "it has subgraphs";
  if (op.onnx_type == "Resize") return check_resize(graph, node, op);
  if (op.onnx_type == "Pad") return check_pad(graph, node);
  if (op.onnx_type.starts_with("Gather") && !graph.values[node.inputs.back()].constant) {
    return "QNN misreads negative indices that are given at run time";
  }
  return std::nullopt;
}

// A softmax feels differences of one, which a mask's huge constant can push below a step.
bool is_too_coarse_for_softmax(const Graph& graph, const Node& node) {
  if (!node.type().ends_with("Softmax")) return false;
  const std::optional<Encoding>& encoding = graph.values[node.inputs[0]].encoding;
  return encoding && encoding->scale() > 1;
}

}  // namespace

std::map<size_t, std::string> legalise(Graph& graph) {
  std::map<size_t, std::string> reasons;
  std::map<ValueId, size_t> producers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Node& node = graph.nodes[position];
    producers[node.outputs[0]] = position;
    if (auto* pool = std::get_if<ops::MaxPool>(&node.op))
      pad_instead_of_rounding(pool->window, graph.values[node.inputs[0]].shape);
    if (auto* pool = std::get_if<ops::AveragePool>(&node.op)) {
      if (pool->window.round_up && pool->counts_padding)
        reasons[position] = "QNN miscounts windows with both ceil_mode and count_include_pad";
      pad_instead_of_rounding(pool->window, graph.values[node.inputs[0]].shape);
    }
    // QNN has only the exact GELU, which is within 5e-4 of this one.
    if (node.type() == "com.microsoft.FastGelu" && node.inputs.size() == 1)
      node.op = ops::Onnx{{}, "com.microsoft.Gelu"};
    if (const auto* op = std::get_if<ops::Onnx>(&node.op)) {
      if (const Reason reason = check_foreign(graph, node, *op)) reasons[position] = *reason;
    }
    const auto is_double = [&](ValueId id) { return graph.values[id].type == DataType::kFloat64; };
    if (std::ranges::any_of(node.inputs, is_double) || std::ranges::any_of(node.outputs, is_double))
      reasons[position] = "QNN has no float64";
    if (is_too_coarse_for_softmax(graph, node)) {
      reasons[position] = "its input's range is too wide to quantise, as with a mask";
      if (producers.contains(node.inputs[0]))
        reasons[producers[node.inputs[0]]] = "a softmax needs its output in float";
    }
  }
  return reasons;
}

}  // namespace hexane::qnn
