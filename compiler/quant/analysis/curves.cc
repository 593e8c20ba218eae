#include "compiler/quant/analysis/curves.h"

#include <bit>
#include <cmath>

#include "compiler/interpreter/observe.h"
#include "compiler/quant/analysis/masks.h"

namespace hexane {
namespace {

// The range's ends, and the floats of 6 fraction bits between them. The least is a 4096th of the larger end, or of
// kMaskSize if that is less.
Curve sample_points(Interval range) {
  constexpr uint32_t kStep = 1U << 17;
  const float largest = std::abs(range.peak());
  const float least = std::min(largest, kMaskSize) / 4096;
  Curve points{range.low, 0, range.high};
  for (uint32_t bits = std::bit_cast<uint32_t>(largest) / kStep * kStep; std::bit_cast<float>(bits) > least;
       bits -= kStep) {
    for (const float point : {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)})
      points.push_back(range.clamp(point));
  }
  std::ranges::sort(points);
  points.erase(std::unique(points.begin(), points.end()), points.end());
  return points;
}

}  // namespace

std::map<ValueId, Curve> trace_curves(const Graph& graph, const Flow& flow, const std::map<ValueId, Interval>& roots) {
  // The same chains, on vectors. A scalar constant of higher rank would broadcast those.
  Graph flat = graph;
  std::map<ValueId, Curve> curves;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    const ValueId output = node.outputs[0];
    const ValueId root = flow.root[output];
    if (root == output || !roots.contains(root)) continue;
    if (!curves.contains(root)) {
      flat.values[root].shape = {std::ssize(curves[root] = sample_points(roots.at(root)))};
      inputs.push_back(root);
    }
    for (const ValueId id : node.inputs) {
      Value& value = flat.values[id];
      if (value.constant && value.shape.size() > 1 && element_count(value.shape) == 1)
        value.constant = std::make_shared<Tensor>(value.constant->reshaped(value.shape = {1}));
    }
    flat.values[output].shape = flat.values[root].shape;
    if (is_activation(graph.values[output])) outputs.push_back(output);
    nodes.push_back(node);
  }

  const std::vector arguments = map_to_vector(
      inputs, [&](ValueId id) { return TensorView(DataType::kFloat32, flat.values[id].shape, bytes_of(curves[id])); });
  Interpreter(flat, nodes, inputs, outputs).run(arguments, [&](std::span<const TensorView> results) {
    for (size_t i = 0; i < results.size(); ++i)
      curves[outputs[i]].assign(results[i].values<float>().begin(), results[i].values<float>().end());
  });
  return curves;
}

Interval unsaturated_range(const Curve& points, std::span<const Curve* const> functions, int bits) {
  size_t first = points.size() - 1;
  size_t last = 0;
  for (const Curve* function : functions) {
    const Curve& values = *function;
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return {};
    const auto [lowest, highest] = std::ranges::minmax(values);
    // Beside a mask that comes through, all else would seem flat.
    const auto passes_mask = [&](size_t i) { return is_huge(points[i]) && is_huge(values[i]); };
    if (lowest == highest || passes_mask(0) || passes_mask(points.size() - 1)) return {};
    const double tolerance = std::ldexp(double{highest} - lowest, -bits - 2);
    const auto differs_from = [&](float end) {
      return [=](float value) { return std::abs(double{value} - end) > tolerance; };
    };
    first = std::min<size_t>(first, std::ranges::find_if(values, differs_from(values.front())) - values.begin() - 1);
    last = std::max<size_t>(last,
                            values.rend() - std::find_if(values.rbegin(), values.rend(), differs_from(values.back())));
  }

  // An encoding's ends move by up to half a step to make zero exact, which must not take them across a jump.
  const float low = std::min(points[first], 0.0F);
  const float high = std::max(points[last], 0.0F);
  const float step = std::ldexp(high - low, -bits);
  Interval range;
  if (first > 0) range.low = low < 0 ? low - step : 0;
  if (last + 1 < points.size()) range.high = high > 0 ? high + step : 0;
  return range;
}

}  // namespace hexane
