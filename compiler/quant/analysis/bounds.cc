#include "compiler/quant/analysis/bounds.h"

#include <set>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane {
namespace {

class BoundsFinder {
 public:
  explicit BoundsFinder(const Graph& graph) : graph_(graph), bounds_(graph.values.size()) {}

  std::vector<Bounds> run() && {
    for (const Node& node : graph_.nodes) {
      Interval interval = interval_after(node);
      if (node.relu || node.type() == "Relu") interval = {std::max(interval.low, 0.0F), std::max(interval.high, 0.0F)};
      const auto is_of_one = [&](ValueId id) { return bounds_[id].is_of_probabilities; };
      const bool is_of_ones =
          makes_probabilities(node) || (interval.is_finite() && std::ranges::any_of(node.inputs, is_of_one));
      for (const ValueId id : node.outputs) bounds_[id] = {interval, is_of_ones};
      if (node.type().starts_with("ArgM")) bounds_[node.outputs[0]] = {indices(node, 0)};
      if (node.type() == "TopK" && node.onnx_output(1)) bounds_[*node.onnx_output(1)] = {indices(node, -1)};
    }
    return std::move(bounds_);
  }

 private:
  Interval interval_of(ValueId id) const {
    const Tensor* constant = floats_of(graph_, id);
    if (constant == nullptr || constant->bytes().empty()) return bounds_[id].interval;
    const auto [low, high] = std::ranges::minmax(constant->values<float>());
    return low <= high ? Interval{low, high} : Interval{};
  }

  Interval interval_after(const Node& node) const {
    const std::string type = node.type();
    // Integers may wrap, so they keep their bounds only where they are moved.
    if (info(graph_.values[node.outputs[0]].type).kind != 'f' && moved_inputs(node).empty()) return {};
    if (makes_probabilities(node)) return {0, 1};
    if (type == "Tanh") return {-1, 1};
    if (type == "Clip") return clipped(node);
    if (type == "Sqrt") return {0, std::sqrt(std::max(interval_of(node.inputs[0]).high, 0.0F))};
    if (type == "Add" || type == "Sub" || type == "Mul" || type == "Div")
      return arithmetic(type, node.inputs[0], node.inputs[1]);

    const std::span inputs = enclosing_inputs(node);
    Interval all = inputs.empty() ? Interval{} : Interval{0, 0};  // zero, since a pool may count its padding
    for (const ValueId id : inputs) all = all.hull(interval_of(id));
    return all;
  }

  Interval indices(const Node& node, int64_t usual_axis) const {
    const Shape& shape = graph_.values[node.inputs[0]].shape;
    const std::optional<size_t> axis =
        index_within(std::get<ops::Onnx>(node.op).integer("axis", usual_axis), shape.size());
    return axis ? Interval{0, static_cast<float>(shape[*axis] - 1)} : Interval{};
  }

  Interval clipped(const Node& node) const {
    const auto& op = std::get<ops::Onnx>(node.op);
    const float low = node.onnx_input(1) ? interval_of(*node.onnx_input(1)).low : op.real("min", -INFINITY);
    const float high = node.onnx_input(2) ? interval_of(*node.onnx_input(2)).high : op.real("max", INFINITY);
    return Interval{std::min(low, high), high}.clamp(interval_of(node.inputs[0]));
  }

  Interval arithmetic(const std::string& type, ValueId first, ValueId second) const {
    const Interval a = interval_of(first);
    const Interval b = interval_of(second);
    if (!a.is_finite() || !b.is_finite()) return {};
    if (type == "Div") return b.low > 0 ? a.scaled(1 / b.low).hull(a.scaled(1 / b.high)) : Interval{};
    if (type == "Mul") return a.scaled(b.low).hull(a.scaled(b.high));
    return type == "Add" ? Interval{a.low + b.low, a.high + b.high} : Interval{a.low - b.high, a.high - b.low};
  }

  const Graph& graph_;
  std::vector<Bounds> bounds_;
};

}  // namespace

bool makes_probabilities(const Node& node) {
  return node.type() == "Sigmoid" || node.type() == "HardSigmoid" || node.type() == "Softmax";
}

std::span<const ValueId> enclosing_inputs(const Node& node) {
  static const std::set<std::string> within_first = {"AveragePool", "Cast",       "GlobalAveragePool",
                                                     "Identity",    "ReduceMean", "TopK"};
  const std::string type = node.type();
  if (within_first.contains(type) || interpolates(node)) return std::span(node.inputs).first(1);
  if (type == "Max" || type == "Min" || type == "Mean") return node.inputs;
  return type == "Pad" ? std::span<const ValueId>() : moved_inputs(node);
}

std::vector<Bounds> find_bounds(const Graph& graph) { return BoundsFinder(graph).run(); }

}  // namespace hexane
