#include "compiler/quant/bounds.h"

#include <map>
#include <ranges>
#include <set>

#include "compiler/graph/builder.h"
#include "compiler/quant/calibrate.h"
#include "compiler/quant/flow.h"

namespace hexane {
namespace {

constexpr Interval kUnit{0, 1};

bool makes_probabilities(const Node& node) {
  return node.type() == "Sigmoid" || node.type() == "HardSigmoid" || node.type() == "Softmax";
}

// The inputs between whose extremes the node's first output lies.
std::vector<ValueId> enclosing_inputs(const Node& node) {
  static const std::set<std::string> within_first = {"AveragePool", "Cast",       "GlobalAveragePool",
                                                     "Identity",    "ReduceMean", "TopK"};
  const std::string type = node.type();
  if (within_first.contains(type) || interpolates(node)) return {node.inputs[0]};
  if (type == "Max" || type == "Min" || type == "Mean") return node.inputs;
  return type == "Pad" ? std::vector<ValueId>() : moved_inputs(node);
}

class BoundsFinder {
 public:
  explicit BoundsFinder(const Graph& graph) : graph_(graph), bounds_(graph.values.size()) {}

  std::vector<Bounds> run() && {
    for (const Node& node : graph_.nodes) {
      Interval interval = interval_after(node);
      if (node.relu || node.type() == "Relu") interval = {std::max(interval.low, 0.0F), std::max(interval.high, 0.0F)};
      const bool reads_one = std::ranges::any_of(node.inputs, [&](ValueId id) { return bounds_[id].is_probability; });
      const bool is_unit = interval.low == 0 && interval.high == 1;
      for (const ValueId id : node.outputs)
        bounds_[id] = {interval, is_unit && (reads_one || makes_probabilities(node))};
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
    if (makes_probabilities(node)) return kUnit;
    if (type == "Tanh") return {-1, 1};
    if (type == "Clip") return clipped(node);
    if (type == "Sqrt") return {0, std::sqrt(std::max(interval_of(node.inputs[0]).high, 0.0F))};
    if (type == "Add" || type == "Sub" || type == "Mul") return arithmetic(type, node.inputs[0], node.inputs[1]);

    const std::vector<ValueId> inputs = enclosing_inputs(node);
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
    return {std::min(low, high), high};
  }

  Interval arithmetic(const std::string& type, ValueId first, ValueId second) const {
    const Interval a = interval_of(first);
    const Interval b = interval_of(second);
    if (!a.is_finite() || !b.is_finite()) return {};
    if (type == "Mul") return a.scaled(b.low).hull(a.scaled(b.high));
    return type == "Add" ? Interval{a.low + b.low, a.high + b.high} : Interval{a.low - b.high, a.high - b.low};
  }

  const Graph& graph_;
  std::vector<Bounds> bounds_;
};

// What a node needs of an input for its output to span `room`. None if that does not follow from the op.
std::optional<Interval> room_before(const Graph& graph, const Node& node, ValueId input, Interval room) {
  constexpr float kSure = 8;  // a logit, or a lead over all others, that gives 0.9997
  if (node.type() == "Softmax") {
    const auto classes = static_cast<float>(softmax_rows(graph, node).channels);
    return Interval{-kSure / 2, kSure / 2 + std::log(std::max(classes, 1.0F))};
  }
  if (makes_probabilities(node)) return Interval{-kSure, kSure};
  if (interpolates(node) || std::ranges::count(moved_inputs(node), input) > 0) return room;
  if (node.type() != "Mul" && node.type() != "Div") return std::nullopt;
  const std::optional<float> factor = scalar_of(graph, node.inputs[node.inputs[0] == input ? 1 : 0]);
  if (!factor || !std::isnormal(*factor) || (node.type() == "Div" && node.inputs[0] != input)) return std::nullopt;
  return room.scaled(node.type() == "Mul" ? 1 / *factor : *factor);
}

}  // namespace

std::vector<Bounds> find_bounds(const Graph& graph) { return BoundsFinder(graph).run(); }

void make_room_for_probabilities(Graph& graph, std::span<const ValueId> probabilities) {
  const std::vector<Bounds> bounds = find_bounds(graph);
  std::map<ValueId, Interval> rooms;
  for (const ValueId id : probabilities) rooms[id] = kUnit;
  for (const Node& node : graph.nodes | std::views::reverse) {
    for (const ValueId output : node.outputs) {
      if (!rooms.contains(output)) continue;
      for (const ValueId input : node.inputs) {
        if (!is_activation(graph.values[input])) continue;
        const std::optional<Interval> room =
            bounds[input].is_probability ? kUnit : room_before(graph, node, input, rooms[output]);
        if (room) rooms[input] = room->hull(rooms.emplace(input, *room).first->second);
      }
    }
  }
  for (const auto& [id, room] : rooms) graph.values[id].room = graph.values[id].room.hull(room);
}

void make_room_for_indices(Graph& graph) {
  const std::vector<Bounds> bounds = find_bounds(graph);
  for (const Node& node : graph.nodes) {
    if (node.type() != "Cast" || info(graph.values[node.inputs[0]].type).kind == 'f') continue;
    Value& output = graph.values[node.outputs[0]];
    const Interval indices = bounds[node.inputs[0]].interval;
    if (indices.is_finite()) output.room = output.room.hull(indices);
  }
}

}  // namespace hexane
