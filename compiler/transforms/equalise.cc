#include "compiler/transforms/equalise.h"

#include <array>
#include <cmath>

#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

// The values of one channel.
struct Moments {
  double count = 0;
  double nonzero = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::array<float, 2> peaks = {};  // of the magnitude, in each half of the samples

  float peak() const { return std::max(peaks[0], peaks[1]); }
  double variance() const { return std::max(sum_of_squares / count - std::pow(sum / count, 2), 0.0); }

  void add(std::span<const float> values, size_t half) {
    int nonzeros = 0;
    float total = 0;
    float squares = 0;
    int32_t largest = 0;
#pragma omp simd reduction(+ : nonzeros, total, squares) reduction(max : largest)
    for (size_t i = 0; i < values.size(); ++i) {  // NOLINT(modernize-loop-convert): GCC's omp simd needs an index
      const float value = values[i];
      nonzeros += value != 0;
      total += value;
      squares += value * value;
      largest = std::max(largest, magnitude_bits(value));
    }
    count += static_cast<double>(values.size());
    nonzero += nonzeros;
    sum += total;
    sum_of_squares += squares;
    peaks[half] = std::max(peaks[half], std::bit_cast<float>(largest));
  }
};

// By a value's name, so that the methods pool their samples and come to share their weights.
using ChannelsByName = std::map<std::string, std::vector<Moments>>;

// Each channel's peak over the widest channel's, to the power of `strength`; the largest such ratio among the values.
std::vector<float> gains_of(std::span<const std::vector<Moments>* const> values, float strength, auto peak) {
  std::vector<float> gains(values.front()->size());
  for (const std::vector<Moments>* channels : values) {
    const float widest = peak(std::ranges::max(*channels, {}, peak));
    for (size_t c = 0; c < gains.size(); ++c) {
      const Moments& channel = (*channels)[c];
      const bool known = std::ranges::min(channel.peaks) > 0;  // one that has hardly fired may be of any width
      gains[c] = std::max(gains[c], known ? std::pow(peak(channel) / widest, strength) : 1);
    }
  }
  // Stretching stops at 16 times, unless outliers dwarf even the ordinary channels.
  std::vector<float> sorted = gains;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const float least = std::clamp(sorted[sorted.size() / 2] / 2, 1.0F / 1024, 1.0F / 16);
  for (float& gain : gains) gain = std::max(gain, least);
  return gains;
}

// The variance that rounding a node's input and its weights would add to its outputs, as a share of their own.
double predicted_noise(const Graph& graph, const Node& node, const std::vector<float>& gains,
                       const std::vector<Moments>& inputs, const Precision& precision) {
  const Channels channels = *channels_of(graph, node);
  const std::span weights = graph.values[node.inputs[1]].constant->values<float>();

  const double input_steps = (1 << precision.activation_bits) - 1;
  const double weight_steps = (1 << (precision.weight_bits - 1)) - 1;
  double input_step = 0;
  for (size_t c = 0; c < gains.size(); ++c)
    input_step = std::max<double>(input_step, inputs[c].peak() / gains[c] / input_steps);
  struct Input {
    double variance;
    double stored_variance;
    double rounding;  // the variance that rounding adds; zeros are exact
  };
  std::vector<Input> facts;
  facts.reserve(gains.size());
  for (size_t c = 0; c < gains.size(); ++c) {
    facts.push_back({inputs[c].variance(), inputs[c].variance() / (gains[c] * gains[c]),
                     std::pow(input_step * gains[c], 2) / 12 * inputs[c].nonzero / inputs[c].count});
  }

  constexpr size_t kEnoughWeights = 1 << 18;
  double noise = 0;
  double signal = 0;
  for (const size_t output : spread(kEnoughWeights / channels.row + 16, channels.output.channels)) {
    float largest = 0;
    double stored_variance = 0;
    channels.for_each_weight(output, [&](size_t index, size_t c) {
      const double weight = weights[index];
      signal += weight * weight * facts[c].variance;
      noise += weight * weight * facts[c].rounding;
      largest = std::max(largest, std::abs(weights[index]) * gains[c]);
      stored_variance += facts[c].stored_variance;
    });
    noise += std::pow(largest / weight_steps, 2) / 12 * stored_variance;
  }
  return signal > 0 ? noise / signal : 0;
}

// The weights may lose what the activations gain, so each group is equalised only as strongly as pays. A channel may
// also just seem narrow, because no sample had the feature that it detects. So each strength is cross-validated: gains
// from half of the samples are tried on the peaks of them all.
std::vector<float> best_gains(const Graph& graph, const GainGroup& group, const ChannelsByName& measured,
                              const Precision& precision) {
  std::vector<const std::vector<Moments>*> values;
  for (const GainGroup::Member& member : group.values) {
    const auto found = measured.find(graph.values[member.id].name);
    const auto is_finite = [](const Moments& channel) { return std::isfinite(channel.sum_of_squares); };
    if (found == measured.end() || std::ssize(found->second) != graph.values[member.id].shape[member.axis] ||
        !std::ranges::all_of(found->second, is_finite))
      return {};
    values.push_back(&found->second);
  }
  const auto noise = [&](float strength) {
    double total = 0;
    for (const size_t half : {0, 1}) {
      const std::vector<float> gains =
          gains_of(values, strength, [&](const Moments& channel) { return channel.peaks[half]; });
      for (const size_t position : group.readers) {
        const Node& reader = graph.nodes[position];
        total += predicted_noise(graph, reader, gains, measured.at(graph.values[reader.inputs[0]].name), precision);
      }
    }
    return total;
  };
  float best = 0;
  double least = noise(best);
  for (const float strength : {0.25F, 0.5F, 0.75F}) {
    // Beyond a half, narrow channels have little headroom left, so the gain must be large.
    const double candidate = noise(strength);
    if (candidate >= (strength > 0.5F ? least / 2 : least)) break;
    least = candidate;
    best = strength;
  }
  if (best == 0) return {};
  return gains_of(values, best, [](const Moments& channel) { return channel.peak(); });
}

// An engine may hold a norm's own gain in 8 bits. Slightly other gains put it on those steps, and so make it exact.
void snap_to_steps(const Tensor& factors, const Precision& precision, std::vector<float>& gains) {
  const std::span before = factors.values<float>();
  if (!std::ranges::all_of(before, [](float factor) { return std::isfinite(factor); })) return;
  gains.resize(before.size(), 1);
  std::vector<float> after(before.size());
  std::ranges::transform(before, gains, after.begin(), std::divides());
  const float scale = precision.norm_gain_scale(after);
  for (size_t c = 0; c < gains.size(); ++c) {
    // To reach a step from next to nothing, the bias would have to grow as much.
    const float steps = std::rint(after[c] / scale);
    if (steps != 0) gains[c] = before[c] / (steps * scale);
  }
}

}  // namespace

void equalise(std::span<Graph> methods, const Samples& samples, const Precision& precision, std::span<Gains> applied) {
  constexpr size_t kFewestSamples = 6;
  const std::vector groups = map_to_vector(methods, find_gain_groups);
  if (samples.size() < kFewestSamples || groups.front().empty()) return;

  const auto wanted = [&](size_t method) {
    std::vector<ValueId> ids;
    for (const GainGroup& group : groups[method])
      std::ranges::transform(group.values, std::back_inserter(ids), &GainGroup::Member::id);
    return ids;
  };
  ChannelsByName measured;
  const auto visit = [&](size_t sample, size_t method, const Seen& seen) {
    for (const GainGroup& group : groups[method]) {
      for (const auto [id, axis] : group.values) {
        const wire::Layout layout = split_at(methods[method].values[id].shape, axis);
        std::vector<Moments>& channels = measured[methods[method].values[id].name];
        channels.resize(std::max<size_t>(channels.size(), layout.channels));
        const float* next = seen.at(id).data();
        for (size_t outer = 0; outer < layout.outer; ++outer) {
          for (size_t c = 0; c < layout.channels; ++c, next += layout.inner)
            channels[c].add({next, layout.inner}, sample % 2);
        }
      }
    }
  };
  observe(methods, samples, {"measuring channels", wanted, visit});

  for (size_t method = 0; method < methods.size(); ++method) {
    Graph& graph = methods[method];
    std::vector<std::vector<float>> gains;
    for (const GainGroup& group : groups[method]) {
      gains.push_back(best_gains(graph, group, measured, precision));
      const Node& writer = graph.nodes[group.writers.front()];
      if (group.writers.size() == 1 && writer.is(Trait::kRowNorm | Trait::kChannelNorm))
        snap_to_steps(*graph.values[writer.inputs[1]].constant, precision, gains.back());
    }
    for (size_t i = 0; i < gains.size(); ++i) {
      if (!gains[i].empty()) apply_gains(graph, groups[method][i], gains[i], applied[method]);
    }
    remove_unused(graph);
  }
}

}  // namespace hexane
