#include "compiler/quant/analysis/magnitudes.h"

#include <numeric>

#include "compiler/quant/analysis/masks.h"

namespace hexane {
namespace {

// Up to so many channels may each be a quantity of its own, such as a speed and an angle. More are mostly of one kind.
constexpr size_t kFewChannels = 32;

ChannelGroups grouped(size_t axis, std::vector<double> sizes) {
  constexpr double kSpread = 8;         // within a group
  constexpr double kNegligible = 1e-9;  // of the largest
  if (sizes.size() < 2) return {};
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t c) { return sizes[c]; });
  // Among many channels, only those that stand out above the bulk are set apart.
  const double bulk = sizes.size() > kFewChannels ? sizes[order[order.size() / 2]] : 0;
  if (sizes.size() > kFewChannels && bulk == 0) return {};

  ChannelGroups groups{axis, std::vector<size_t>(sizes.size()), {sizes[order.front()]}};
  for (const size_t c : order) {
    if (sizes[c] <= kNegligible * groups.sizes.front()) continue;
    const double size = sizes[c] > kSpread * bulk ? sizes[c] : bulk;
    if (size * kSpread < groups.sizes.back()) groups.sizes.push_back(size);
    groups.group_of[c] = groups.sizes.size() - 1;
  }
  return groups.sizes.size() > 1 ? groups : ChannelGroups();
}

}  // namespace

std::vector<const Node*> layers_behind(const Graph& graph) {
  std::vector<const Node*> layers(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (channels_of(graph, node)) layers[node.outputs[0]] = &node;
    if (node.op == Op::kResize || node.is(Trait::kPool)) layers[node.outputs[0]] = layers[node.inputs[0]];
  }
  return layers;
}

std::set<size_t> channel_axes(const Shape& shape) {
  if (shape.empty()) return {};
  return {std::min<size_t>(shape.size() - 1, 1), shape.size() - 1};
}

Magnitudes::Magnitudes(std::span<const Graph> methods, const Samples& samples,
                       std::span<const std::vector<ValueId>> wanted) {
  std::vector<std::vector<ValueId>> computed(methods.size());
  for (size_t method = 0; method < methods.size(); ++method) {
    const Graph& graph = methods[method];
    const std::vector<const Node*> layers = layers_behind(graph);
    for (const ValueId id : wanted[method]) {
      const Value& value = graph.values[id];
      if (value.type != DataType::kFloat32) continue;
      if (value.constant) add(value, value.constant->values<float>());
      if (!value.constant) computed[method].push_back(id);
      if (const Node* layer = layers[id]) computed[method].push_back(layer->inputs[0]);
    }
  }
  observe(methods, samples,
          {"measuring outputs", [&](size_t method) { return computed[method]; },
           [&](size_t, size_t method, const Seen& seen) {
             for (const auto& [id, values] : seen) add(methods[method].values[id], values);
           }});
}

void Magnitudes::add(const Value& value, std::span<const float> values) {
  Record& record = records_[value.name];
  const Masked masked(values);
  const auto count = [&](Squares& squares, float x) {
    if (masked(x, x)) return;
    squares.sum += double{x} * x;
    squares.count += 1;
    squares.nonzero += static_cast<double>(x != 0);
  };
  for (const float x : values) count(record.all, x);
  record.is_whole = record.is_whole && std::ranges::all_of(values, [](float x) { return x == std::trunc(x); });
  for (const size_t axis : channel_axes(value.shape)) {
    const wire::Layout layout = split_at(value.shape, axis);
    std::vector<Squares>& channels = record.channels[{axis, layout.channels}];
    channels.resize(layout.channels);
    for_each_element(layout, [&](size_t channel, size_t i) { count(channels[channel], values[i]); });
  }
}

const Magnitudes::Record& Magnitudes::record_of(const Value& value) const {
  static const Record unseen{{}, false, {}};
  return records_.contains(value.name) ? records_.at(value.name) : unseen;
}

std::span<const Magnitudes::Squares> Magnitudes::channels(const Value& value, size_t axis) const {
  const auto& channels = record_of(value).channels;
  const auto found = channels.find({axis, value.shape[axis]});
  return found != channels.end() ? found->second : std::span<const Squares>();
}

// How large each output channel would be if its terms did not cancel. A logit that happens to stay near zero is not
// small by this measure, so it stays in the group of the others.
std::vector<double> Magnitudes::uncancelled_sizes(const Graph& graph, const Node& layer) const {
  const Channels layout = *channels_of(graph, layer);
  const std::span inputs = channels(graph.values[layer.inputs[0]], layout.input_axis);
  const std::span weights = graph.values[layer.inputs[1]].constant->values<float>();
  std::vector<double> sizes;
  if (inputs.empty()) return sizes;
  for (const double bias : graph.values[layer.inputs[2]].constant->values<float>()) {
    double energy = bias * bias;
    layout.for_each_weight(sizes.size(), [&](size_t index, size_t input) {
      energy += double{weights[index]} * weights[index] * inputs[input].sum / std::max(inputs[input].count, 1.0);
    });
    sizes.push_back(std::sqrt(energy));
  }
  return sizes;
}

ChannelGroups Magnitudes::channel_groups(const Graph& graph, ValueId id, const Node* layer) const {
  constexpr double kFewestValues = 6;
  const Value& value = graph.values[id];
  for (const size_t axis : channel_axes(value.shape)) {
    const std::span seen = channels(value, axis);
    std::vector<double> sizes(seen.size());
    if (layer != nullptr) {
      if (axis != channels_of(graph, *layer)->output_axis) continue;
      sizes = uncancelled_sizes(graph, *layer);
    } else if (seen.empty() || seen.front().count < kFewestValues ||
               (value.shape.size() > 3 && axis > 1 && seen.size() > kFewChannels)) {
      continue;  // too little to go by, or an image's columns
    }
    if (sizes.size() != seen.size()) continue;
    for (size_t c = 0; c < seen.size(); ++c) sizes[c] = std::max(sizes[c], seen[c].size());
    if (ChannelGroups groups = grouped(axis, std::move(sizes)); !groups.sizes.empty()) return groups;
  }
  return {};
}

}  // namespace hexane
