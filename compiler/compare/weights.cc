#include "compiler/compare/weights.h"

#include <cmath>
#include <numeric>

#include "runtime/base/text.h"

namespace hexane::compare {
namespace {

double gain(const index::ValueT& value, size_t channel, size_t channels) {
  return value.gains.size() == channels ? value.gains[channel] : 1;
}

double scale(const index::ValueT& value, size_t channel) { return value.scales[channel % value.scales.size()]; }

}  // namespace

WeightNoise::WeightNoise(const Graph& graph, const Layer& layer)
    : probe_(layer.probe()), channels_(channels_of(graph, *layer.nodes().back()).value()) {
  const std::span weights = graph.values[layer.nodes().back()->inputs[1]].constant->values<float>();
  const index::ValueT& input = operand(0);
  for (size_t output = 0; output < channels_.output.channels; ++output) {
    const double step = scale(operand(1), output);
    const double largest = step * (std::exp2(operand(1).bits - 1) - 1);
    const double output_gain = gain(probe_.value(), output, channels_.output.channels);
    double clipping = 0;
    channels_.for_each_weight(output, [&](size_t index, size_t channel) {
      const double over =
          std::abs(weights[index] * gain(input, channel, channels_.input.channels) / output_gain) - largest;
      clipping += over > 0 ? over * over : 0;
    });
    // A well-chosen scale clips about as much as it rounds. Far more is no excuse, but a sign of other weights.
    variances_.push_back(step * step / 12 + std::min(clipping / static_cast<double>(channels_.row), step * step / 2));
  }
}

const index::ValueT& WeightNoise::operand(size_t position) const {
  return *probe_.partition->values[probe_.node->inputs.at(position)];
}

std::vector<WeightNoise::Bound> WeightNoise::bounds(Tensor input) const {
  input = without_gains(std::move(input), operand(0));
  const auto [outer, channels, inner] = channels_.input;
  const size_t group_inputs = channels / channels_.groups;
  const size_t positions = size_t{outer} * inner;
  std::vector<double> energies(channels_.groups * positions);  // of a group's channels at a position
  const float* x = input.values<float>().data();
  for (size_t row = 0; row < size_t{outer} * channels; ++row) {
    double* energy = &energies[row % channels / group_inputs * positions + row / channels * inner];
    for (size_t i = 0; i < inner; ++i, ++x) energy[i] += double{*x} * *x;
  }

  const auto row = static_cast<double>(channels_.row);
  const double taps = row / static_cast<double>(group_inputs);
  double step = 0;   // the bias is rounded as one more weight would be, on an input of one step
  double reach = 0;  // no mean can be beyond it
  if (!operand(0).scales.empty()) {
    const Grid grid(operand(0));
    step = grid.step;
    reach = std::max(-grid.low, grid.high);
  }
  std::vector<Bound> result;
  for (size_t group = 0; group < channels_.groups && positions > 0; ++group) {
    const std::span own = std::span(energies).subspan(group * positions, positions);
    const double mean = std::reduce(own.begin(), own.end()) / static_cast<double>(positions);
    const double peak = std::ranges::max(own);
    for (size_t i = 0; i < variances_.size() / channels_.groups; ++i) {
      const double variance = variances_[result.size()];
      result.push_back({variance * (taps * mean + step * step), variance * (taps * peak + step * step),
                        std::sqrt(variance * row) * reach});
    }
  }
  return result;
}

std::string WeightNoise::contradiction() const {
  const bool may_convert = probe_.partition->program.AsQnnProgram() != nullptr ||
                           std::ranges::count(probe_.node->attributes, "input_0_bits", &index::AttributeT::name) > 0;
  if (probe_.node->inputs.size() < 3 || operand(0).scales.empty() || operand(2).scales.empty()) return "";
  // A bias is stored in steps of the input's scale times the weights'.
  std::vector<double> ratios;
  ratios.reserve(variances_.size());
  for (size_t c = 0; c < variances_.size(); ++c)
    ratios.push_back(scale(operand(0), 0) * scale(operand(1), c) / scale(operand(2), c));
  const auto differs = [](double a, double b) { return !(std::abs(a / b - 1) < 1e-3); };
  const double usual = may_convert && !ratios.empty() ? ratios.back() : 1;  // the input may be read at another scale
  const auto is_odd = [&](double ratio) { return differs(ratio, usual); };
  const auto odd = std::ranges::find_if(ratios, is_odd);
  if (odd == ratios.end()) return "";
  if (std::ranges::all_of(ratios, is_odd)) {
    return formatted(
        "in the package, the scale of its weights or of its input '{}' is {:.3g} times what its bias was made for",
        operand(0).name, *odd);
  }
  return formatted("in the package, the weights' scale for channel {} is {:.3g} times what its bias was made for",
                   odd - ratios.begin(), *odd);
}

}  // namespace hexane::compare
