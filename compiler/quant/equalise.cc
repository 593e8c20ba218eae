#include "compiler/quant/equalise.h"

#include <cmath>
#include <numeric>

namespace hexane {
namespace {

// Values that must share their gains, because only ops that keep gains lie between them.
class Groups {
 public:
  explicit Groups(size_t values) : parents_(values) { std::iota(parents_.begin(), parents_.end(), 0); }

  ValueId of(ValueId id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  void unite(ValueId a, ValueId b) { parents_[of(a)] = of(b); }

 private:
  std::vector<ValueId> parents_;
};

bool same_channels(const Shape& a, const Shape& b) {
  return a.size() > 1 && b.size() > 1 && a[0] == b[0] && a[1] == b[1];
}

// Groups the values. Returns the one group that takes in all those whose gains nothing could undo.
ValueId find_groups(const Graph& graph, Groups& groups) {
  const ValueId fixed = graph.values.size();
  const auto fix = [&](ValueId id) { groups.unite(id, fixed); };
  std::ranges::for_each(graph.inputs, fix);
  std::ranges::for_each(graph.outputs, fix);
  for (const Node& node : graph.nodes) {
    const Shape& output = graph.values[node.outputs[0]].shape;
    const auto passes_through = [&](ValueId id) {
      return !graph.values[id].constant && same_channels(graph.values[id].shape, output);
    };
    if (const std::optional<Channels> channels = channels_of(graph, node)) {
      if (channels->input_axis != 1) fix(node.inputs[0]);
      if (channels->output_axis != 1) fix(node.outputs[0]);
    } else if (node.keeps_gains() && std::ranges::all_of(node.inputs, passes_through)) {
      for (const ValueId id : node.inputs) groups.unite(id, node.outputs[0]);
    } else {
      std::ranges::for_each(node.inputs, fix);
      std::ranges::for_each(node.outputs, fix);
    }
  }
  return groups.of(fixed);
}

struct Group {
  std::vector<const std::vector<Moments>*> values;
  std::vector<const Node*> readers;

  // Each channel's peak against the widest channel's, in the value where that is most, to the power of `strength`.
  std::vector<float> gains(float strength, auto peak) const {
    constexpr float kSmallestGain = 1.0F / 16;
    std::vector<float> result(values.front()->size(), kSmallestGain);
    for (const std::vector<Moments>* channels : values) {
      const float widest = peak(std::ranges::max(*channels, {}, peak));
      for (size_t c = 0; c < result.size(); ++c) {
        const Moments& channel = (*channels)[c];
        const bool known = std::ranges::min(channel.peaks) > 0;  // one that has hardly fired may be of any width
        result[c] = std::max(result[c], known ? std::pow(peak(channel) / widest, strength) : 1);
      }
    }
    return result;
  }
};

// The variance that rounding a node's input and its weights would add to its outputs, as a share of their own.
double predicted_noise(const Graph& graph, const Node& node, const std::vector<float>& gains,
                       const Statistics& statistics, const Recipe& recipe) {
  const Channels channels = *channels_of(graph, node);
  const std::vector<Moments>& inputs = statistics.channels.at({graph.values[node.inputs[0]].name, 1});
  const std::span weights = graph.values[node.inputs[1]].constant->values<float>();

  const double input_steps = (1 << recipe.activation_bits) - 1;
  const double weight_steps = (1 << (recipe.weight_bits - 1)) - 1;
  double input_step = 0;
  for (size_t c = 0; c < gains.size(); ++c)
    input_step = std::max<double>(input_step, inputs[c].peak() / gains[c] / input_steps);
  struct Input {
    double variance;
    double rounding;  // the variance that rounding adds; zeros are exact
  };
  std::vector<Input> facts;
  facts.reserve(gains.size());
  for (size_t c = 0; c < gains.size(); ++c) {
    facts.push_back(
        {inputs[c].variance(), std::pow(input_step * gains[c], 2) / 12 * inputs[c].nonzero / inputs[c].count});
  }

  double noise = 0;
  double signal = 0;
  for (size_t output = 0; output < channels.output.channels; ++output) {
    double weight_step = 0;
    double stored_variance = 0;
    channels.for_each_weight(output, [&](size_t index, size_t c) {
      const double weight = weights[index];
      signal += weight * weight * facts[c].variance;
      noise += weight * weight * facts[c].rounding;
      weight_step = std::max(weight_step, std::abs(weight) * gains[c] / weight_steps);
      stored_variance += facts[c].variance / (gains[c] * gains[c]);
    });
    noise += weight_step * weight_step / 12 * stored_variance;
  }
  return signal > 0 ? noise / signal : 0;
}

// What the activations gain, the weights that read them may lose, so each group goes only as far as pays. A channel may
// also just seem narrow, because no sample had the feature that it detects. So a strength is judged by gains from half
// of the samples, on the peaks of them all.
std::vector<float> best_gains(const Graph& graph, const Group& group, const Statistics& statistics,
                              const Recipe& recipe) {
  const auto noise = [&](float strength) {
    double total = 0;
    for (const size_t half : {0, 1}) {
      const std::vector<float> gains =
          group.gains(strength, [&](const Moments& channel) { return channel.peaks[half]; });
      for (const Node* reader : group.readers) total += predicted_noise(graph, *reader, gains, statistics, recipe);
    }
    return total;
  };
  float best = 0;
  double least = noise(best);
  for (const float strength : {0.25F, 0.5F}) {  // no further, to leave narrow channels room for new inputs
    const double candidate = noise(strength);
    if (candidate >= least) break;
    least = candidate;
    best = strength;
  }
  if (best == 0) return {};
  return group.gains(best, [](const Moments& channel) { return channel.peak(); });
}

void rescale(Graph& graph, Node& node, const Channels& channels) {
  const std::vector<float> input_gains = graph.values[node.inputs[0]].gains;
  const std::vector<float> output_gains = graph.values[node.outputs[0]].gains;
  if (input_gains.empty() && output_gains.empty()) return;

  Tensor weights = *graph.values[node.inputs[1]].constant;
  Tensor bias = *graph.values[node.inputs[2]].constant;
  for (size_t output = 0; output < channels.output.channels; ++output) {
    const float gain = output_gains.empty() ? 1 : output_gains[output];
    bias.values<float>()[output] /= gain;
    channels.for_each_weight(output, [&](size_t index, size_t input) {
      weights.values<float>()[index] *= (input_gains.empty() ? 1 : input_gains[input]) / gain;
    });
  }
  graph.replace_weights(node, std::move(weights), std::move(bias));
}

}  // namespace

void equalise(Graph& graph, const Statistics& statistics, const Recipe& recipe) {
  constexpr size_t kFewestSamples = 8;
  if (statistics.samples < kFewestSamples) return;
  Groups groups(graph.values.size() + 1);
  const ValueId fixed = find_groups(graph, groups);

  std::map<ValueId, Group> members;
  for (const Node& node : graph.nodes) {
    const ValueId output = node.outputs[0];
    if (groups.of(output) != fixed)
      members[groups.of(output)].values.push_back(&statistics.channels.at({graph.values[output].name, 1}));
    if (channels_of(graph, node) && groups.of(node.inputs[0]) != fixed)
      members[groups.of(node.inputs[0])].readers.push_back(&node);
  }
  std::map<ValueId, std::vector<float>> gains;
  for (const auto& [id, group] : members) gains[id] = best_gains(graph, group, statistics, recipe);

  for (ValueId id = 0; id < graph.values.size(); ++id) {
    if (const auto found = gains.find(groups.of(id)); found != gains.end()) graph.values[id].gains = found->second;
  }
  for (Node& node : graph.nodes) {
    if (const std::optional<Channels> channels = channels_of(graph, node)) rescale(graph, node, *channels);
  }
}

}  // namespace hexane
