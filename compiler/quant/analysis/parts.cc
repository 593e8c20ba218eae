#include "compiler/quant/analysis/parts.h"

#include <set>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/analysis/pinned.h"
#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

// The strides that give the same elements in another shape, if there are such.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  Shape result(to.size());
  size_t axis = from.size();
  int64_t run = 1;  // evenly spaced elements that are still to be dealt out
  int64_t stride = 0;
  for (size_t i = to.size(); i-- > 0;) {
    while (run % to[i] != 0) {
      if (from[--axis] == 1) continue;
      if (run == 1) stride = strides[axis];
      if (strides[axis] != stride * run) return std::nullopt;
      run *= from[axis];
    }
    result[i] = stride;
    stride *= to[i];
    run /= to[i];
  }
  return result;
}

// For each value, whether it may hold a pinned node's integers as floats.
std::vector<bool> find_cast_indices(const Graph& graph, const std::vector<bool>& after_pinned) {
  std::vector<bool> holds(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool casts =
        node.op == Op::kCast && after_pinned[node.inputs[0]] && info(graph.values[node.inputs[0]].type).kind == 'i';
    const bool passes =
        graph.macs(node) == 0 && std::ranges::any_of(node.inputs, [&](ValueId id) { return bool{holds[id]}; });
    for (const ValueId id : node.outputs) holds[id] = casts || passes;
  }
  return holds;
}

// Goes back from the outputs through the nodes that only join and rearrange.
class PartFinder {
 public:
  PartFinder(const Graph& graph, const Magnitudes& magnitudes)
      : graph_(graph),
        magnitudes_(magnitudes),
        bounds_(find_bounds(graph)),
        after_pinned_(downstream_of(graph, kPinnedTraits)),
        after_indices_(find_cast_indices(graph, after_pinned_)),
        layers_(layers_behind(graph)),
        links_(graph) {}

  Parts run() {
    Parts all;
    for (size_t output = 0; output < graph_.outputs.size(); ++output) {
      const ValueId id = graph_.outputs[output];
      const Strided place{0, strides_of(graph_.values[id].shape)};
      const bool is_state = std::ranges::count(graph_.ties, id, &Tie::output) > 0;  // which no host joins
      for (Part& part : is_state ? Parts{plain_part(id, place)} : parts_of(id, place)) {
        part.output = output;
        part.is_inner_state = is_state && graph_.ties.size() < graph_.outputs.size();
        all.push_back(std::move(part));
      }
    }
    for (const ValueId id : deciding_values(graph_, map_to_vector(all, &Part::value)))
      all.push_back(grouped_part(id, {}));
    return all;
  }

  // The values that were considered.
  const std::vector<ValueId>& visited() const { return visited_; }

 private:
  Part plain_part(ValueId id, Strided place) {
    visited_.push_back(id);
    return {.value = id,
            .spec = graph_.values[id],
            .place = std::move(place),
            .is_probability = bounds_[id].is_probability(),
            .follows_pinned = after_pinned_[id],
            .may_hold_classes = after_indices_[id]};
  }

  Part grouped_part(ValueId id, Strided place) {
    Part part = plain_part(id, std::move(place));
    if (is_activation(graph_.values[id]) && !part.is_probability)
      part.groups = magnitudes_.channel_groups(graph_, id, layers_[id]);
    part.reading = reading_of(id);
    return part;
  }

  // Three channels are more often an image's colours, and four numbers a box.
  Part::Reading reading_of(ValueId id) const {
    constexpr int64_t kMostClasses = 256;
    constexpr int64_t kFewestPixels = 1024;
    constexpr double kLargestLogits = 40;
    const Value& value = graph_.values[id];
    const Shape& shape = value.shape;
    if (bounds_[id].interval.low >= 0 || value.bytes() == 0) return Part::Reading::kNumbers;
    if (shape.size() == 4 && shape[1] > 1 && shape[1] != 3 && shape[1] <= kMostClasses &&
        shape[2] * shape[3] >= kFewestPixels)
      return Part::Reading::kClassMap;
    const bool is_projection = links_.producer(id, Op::kLinear) != nullptr;
    return is_projection && shape.size() > 2 && shape.back() > 4 && magnitudes_.size(value) < kLargestLogits
               ? Part::Reading::kRowsOfLogits
               : Part::Reading::kNumbers;
  }

  Parts parts_of(ValueId id, Strided place) {
    constexpr size_t kMostJoined = 32;  // more are the steps of a loop, not kinds
    while (const std::optional<Shape> strides = strides_before(id, place.strides)) {
      id = links_.producer(id)->inputs[0];
      place.strides = *strides;
    }
    const Node* node = open_producer(id);
    if (node == nullptr || node->op != Op::kConcat || node->inputs.size() > kMostJoined ||
        visited_.size() > kMostVisits)
      return {grouped_part(id, place)};

    const size_t axis = *index_within(node->attributes.integer("axis", 0), place.strides.size());
    Parts parts;
    Strided next = place;
    for (const ValueId input : node->inputs) {
      if (graph_.values[input].bytes() == 0) continue;
      std::ranges::move(parts_of(input, next), std::back_inserter(parts));
      next.offset += graph_.values[input].shape[axis] * place.strides[axis];
    }
    Part whole = plain_part(id, place);
    if (std::ranges::count(parts, parts.front().reading, &Part::reading) == std::ssize(parts))
      whole.reading = parts.front().reading;
    return are_alike(parts) ? Parts{std::move(whole)} : parts;
  }

  // The value's producer, or null where the search ends: integers are exact, and a QDQ encoding must stay.
  const Node* open_producer(ValueId id) const {
    const Value& value = graph_.values[id];
    return info(value.type).kind == 'f' && !value.qdq && value.bytes() > 0 ? links_.producer(id) : nullptr;
  }

  // If the value's producer only rearranges or converts its input: that input's strides in the graph output.
  std::optional<Shape> strides_before(ValueId id, const Shape& strides) const {
    const Node* node = open_producer(id);
    if (node == nullptr || node->inputs.empty()) return std::nullopt;
    const Value& input = graph_.values[node->inputs[0]];
    if (node->op == Op::kReshape) return reshaped_strides(graph_.values[id].shape, strides, input.shape);
    if (node->op == Op::kCast) {
      const bool is_computed_integer = info(input.type).kind != 'f' && links_.producer(node->inputs[0]) != nullptr;
      return input.type == DataType::kFloat32 || is_computed_integer ? std::optional(strides) : std::nullopt;
    }
    if (node->op != Op::kTranspose) return std::nullopt;
    const Shape order = node->attributes.integers("perm");
    Shape result(strides.rbegin(), strides.rend());
    for (size_t axis = 0; axis < order.size(); ++axis) result[*index_within(order[axis], order.size())] = strides[axis];
    return result;
  }

  bool are_alike(const Parts& parts) const {
    constexpr double kSpread = 4;
    std::set<std::tuple<bool, bool, bool>> kinds;
    std::set<double> sizes;
    for (const Part& part : parts) {
      const Value& value = graph_.values[part.value];
      if (!part.is_float() || !part.groups.sizes.empty()) return false;
      const double size = magnitudes_.size(value);
      if (value.constant && size == 0) continue;  // every encoding holds zeros
      kinds.emplace(part.is_probability, part.follows_pinned, size > 0 && magnitudes_.is_whole(value));
      if (size > 0 && !part.is_probability) sizes.insert(size);
    }
    return kinds.size() <= 1 && (sizes.empty() || *sizes.rbegin() <= kSpread * *sizes.begin());
  }

  static constexpr size_t kMostVisits = 1000;

  const Graph& graph_;
  const Magnitudes& magnitudes_;
  const std::vector<Bounds> bounds_;
  const std::vector<bool> after_pinned_;
  const std::vector<bool> after_indices_;
  const std::vector<const Node*> layers_;
  const Links links_;
  std::vector<ValueId> visited_;
};

// The Conv or Linear node that can scale the part's groups to one size, or null.
const Node* scaling_layer(const Graph& graph, const Links& links, const Part& part) {
  const Node* layer = links.producer(part.value);
  if (layer == nullptr || part.groups.sizes.empty() || graph.values[part.value].qdq) return nullptr;
  return channels_of(graph, *layer) && !graph.values[layer->inputs[1]].qdq ? layer : nullptr;
}

// Gains that bring the groups to one size. They are powers of two, which keep whole numbers whole.
std::vector<float> levelling_gains(const ChannelGroups& groups) {
  return map_to_vector(groups.group_of, [&](size_t group) {
    return static_cast<float>(std::exp2(std::ceil(std::log2(groups.sizes[group] / groups.sizes.front()))));
  });
}

}  // namespace

Tensor Part::within(std::span<const Tensor> outputs) const {
  return converted(gather(outputs[output.value()], spec.shape, place), spec.type);
}

std::vector<Parts> find_parts(std::span<const Graph> methods, const Samples& samples) {
  const Magnitudes unknown;
  std::vector<std::vector<ValueId>> candidates;
  for (const Graph& graph : methods) {
    PartFinder finder(graph, unknown);
    finder.run();
    candidates.push_back(finder.visited());
  }
  constexpr double kMostWork = 4e10;
  const Magnitudes magnitudes(methods, Subset(samples, affordable(kMostWork, work_of(methods), 6, 16)), candidates);
  return map_to_vector(methods, [&](const Graph& graph) { return PartFinder(graph, magnitudes).run(); });
}

Parts separate_parts(Graph& graph, const Parts& parts, Gains& gains) {
  Links links(graph);
  std::set<size_t> separated;
  for (const Part& part : parts) {
    if (!part.output) continue;
    const Value& output = graph.values[graph.outputs[*part.output]];
    const bool is_cast_integer = !part.is_float() && part.spec.type != output.type;
    if (element_count(part.spec.shape) < element_count(output.shape) || is_cast_integer ||
        scaling_layer(graph, links, part) != nullptr)
      separated.insert(*part.output);
  }
  if (separated.empty()) return {};

  const std::vector<ValueId> wholes = std::exchange(graph.outputs, {});
  std::set<ValueId> outputs;
  for (const Part& part : parts) {
    if (!part.output) continue;
    const ValueId id = separated.contains(*part.output) ? part.value : wholes[*part.output];
    if (outputs.insert(id).second) graph.outputs.push_back(id);
  }
  remove_unused(graph);
  links = Links(graph);

  Parts to_join;
  for (const Part& part : parts) {
    if (!part.output || !separated.contains(*part.output)) continue;
    const Node* layer = links.readers(part.value).empty() ? scaling_layer(graph, links, part) : nullptr;
    if (layer != nullptr && !gains.contains(part.value))
      apply_gains(graph, {{{part.value, part.groups.axis}}, {position_of(graph, layer)}, {}},
                  levelling_gains(part.groups), gains);
    if (layer != nullptr || part.value != wholes[*part.output]) to_join.push_back(part);
  }
  return to_join;
}

}  // namespace hexane
