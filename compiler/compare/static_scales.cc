// With static scales, a layer's error is explained by clipping and rounding its output, and by rounding its weights and
// other operands.
#include <cmath>

#include "compiler/compare/evaluator.h"
#include "runtime/base/log.h"
#include "runtime/engines/registry.h"

namespace hexane::compare {
namespace {

// By how many times an error's energy must exceed the likely one to be a fault. GPTQ moves weights further than
// rounding to nearest does, which shows on inputs unlike the calibration's; and one channel's error is mostly a single
// draw.
constexpr double kLayerMargin = 32;
constexpr double kChannelMargin = 100;
// Shares of the signal's energy that are left to the kernels' own approximations.
constexpr double kLayerFloor = 2e-4;
constexpr double kChannelFloor = 1e-3;
// A gain that clipping the weights cannot cause, and the standard deviations by which it must exceed chance.
constexpr double kLeastDrift = 0.1;
constexpr double kDriftDeviations = 6;
// The share of integers that must be equal. Some differ, at ties.
constexpr double kLeastAgreement = 0.9;

double square(double x) { return x * x; }

double gain(const index::ValueT& value, size_t channel, size_t channels) {
  return value.gains.size() == channels ? value.gains[channel] : 1;
}

double scale(const index::ValueT& value, size_t channel) { return value.scales[channel % value.scales.size()]; }

// What rounding a layer's weights can do to its output. The package's own weights are not read, since they may be what
// is wrong, so this follows from their scales alone. Values are as the engine holds them, without gains.
class WeightNoise {
 public:
  WeightNoise(const Graph& graph, const Layer& layer)
      : tap_(layer.tap()), channels_(channels_of(graph, *layer.nodes().back()).value()) {
    const std::span weights = graph.values[layer.nodes().back()->inputs[1]].constant->values<float>();
    const index::ValueT& input = tap_.input(0);
    for (size_t output = 0; output < channels_.output.channels; ++output) {
      const double step = scale(tap_.input(1), output);
      const double largest = step * (std::exp2(tap_.input(1).bits - 1) - 1);
      const double output_gain = gain(tap_.value(), output, channels_.output.channels);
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

  const wire::Layout& output_layout() const { return channels_.output; }

  // For one output channel, and one input.
  struct Bound {
    double typical;  // the variance at an average position
    double peak;     // and at the position whose inputs are largest
    double offset;   // how far bias correction can have shifted it, were the input unlike the calibration samples
  };

  std::vector<Bound> bounds(Tensor input) const {
    input = without_gains(std::move(input), tap_.input(0));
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
    if (!tap_.input(0).scales.empty()) {
      const Levels levels(tap_.input(0));
      step = levels.step;
      reach = std::max(-levels.low, levels.high);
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

  // How the package's scales for the input, the weights and the bias contradict each other, if they do.
  std::string contradiction() const {
    // An engine whose arithmetic is not Hexane's own may convert any input.
    const bool may_convert = !engine_of(*tap_.partition).is_exact ||
                             std::ranges::count(tap_.node->attributes, "input_0_bits", &index::AttributeT::name) > 0;
    if (tap_.node->inputs.size() < 3 || tap_.input(0).scales.empty() || tap_.input(2).scales.empty()) return "";
    // A bias is stored in steps of the input's scale times the weights'.
    std::vector<double> ratios;
    ratios.reserve(variances_.size());
    for (size_t c = 0; c < variances_.size(); ++c)
      ratios.push_back(scale(tap_.input(0), 0) * scale(tap_.input(1), c) / scale(tap_.input(2), c));
    const auto differs = [](double a, double b) { return !(std::abs(a / b - 1) < 1e-3); };
    const double usual = may_convert && !ratios.empty() ? ratios.back() : 1;  // the input may be read at another scale
    const auto is_odd = [&](double ratio) { return differs(ratio, usual); };
    const auto odd = std::ranges::find_if(ratios, is_odd);
    if (odd == ratios.end()) return "";
    if (std::ranges::all_of(ratios, is_odd)) {
      return formatted(
          "in the package, the scale of its weights or of its input '{}' is {:.3g} times what its bias was made for",
          tap_.input(0).name, *odd);
    }
    return formatted("in the package, the weights' scale for channel {} is {:.3g} times what its bias was made for",
                     odd - ratios.begin(), *odd);
  }

 private:
  Tap tap_;
  Channels channels_;
  std::vector<double> variances_;  // of one weight of each output channel
};

// Sums over one channel, or over a whole output that has no weights.
struct ErrorSums {
  double signal = 0;     // the energy of what is in range
  double product = 0;    // of that and what the engine gave
  double excess = 0;     // the energy of the error beyond rounding
  double drift = 0;      // the product of that error and the signal
  double allowance = 0;  // the energy that rounding weights and operands is likely to add

  void operator+=(const ErrorSums& other) {
    signal += other.signal;
    product += other.product;
    excess += other.excess;
    drift += other.drift;
    allowance += other.allowance;
  }
};

class StaticScaleEvaluator : public LayerEvaluator {
 public:
  StaticScaleEvaluator(const Graph& graph, const Layer& layer)
      : layer_(layer), layout_{1, 1, static_cast<uint32_t>(element_count(layer.tap().value().shape))} {
    if (layer.tap().is_quantised()) levels_.emplace(layer.tap().value());
    if (layer.is_weighted()) layout_ = weights_.emplace(graph, layer).output_layout();
    channels_.resize(layout_.channels);
  }

  void observe(const Inputs& inputs, const Tensor& expected, const Tensor& held) override {
    if (held.type() != DataType::kFloat32 || held.bytes().empty()) return;
    const index::ValueT& value = layer_.tap().value();
    const std::span<const float> should = expected.values<float>();
    const std::span<const float> is = held.values<float>();
    observe_output(should, is);

    // Kernels may miss the nearest step by one, or at 16 bits by a few.
    std::vector<double> slack(layout_.channels, !levels_ ? 0 : levels_->step * (value.bits > 8 ? 4 : 1.01));
    std::vector<WeightNoise::Bound> bounds(layout_.channels);
    if (weights_) {
      bounds = weights_->bounds(layer_.weighted_input(inputs));
      const std::vector<double> shifts = offsets(should, is);
      for (size_t c = 0; c < slack.size(); ++c) slack[c] += std::min(shifts[c], bounds[c].offset);
    }

    std::vector<double> active(layout_.channels);  // values that are not held at an end of the range, as by a Relu
    for_each_element(layout_, [&](size_t channel, size_t i) {
      const double inside = clamp(should[i]);
      if (!std::isfinite(inside)) return;
      ErrorSums& sums = channels_[channel];
      const double error = is[i] - inside;
      const double excess = std::copysign(std::max(std::abs(error) - slack[channel], 0.0), error);
      sums.excess += excess * excess;
      active[channel] += static_cast<double>(error != 0);
      if (inside != should[i]) return;
      sums.signal += inside * inside;
      sums.product += inside * is[i];
      sums.drift += inside * excess;
    });
    const double positions = 1.0 * layout_.outer * layout_.inner;
    for (size_t c = 0; c < channels_.size(); ++c)
      channels_[c].allowance += std::min(positions * bounds[c].typical, active[c] * bounds[c].peak);

    if (std::optional<Tensor> noisy = layer_.run_with_hidden_rounding(inputs)) {
      const Tensor other = clamped(without_gains(std::move(*noisy), value), value);
      double energy = 0;
      for (size_t i = 0; i < should.size(); ++i) {
        const double change = double{clamp(other.values<float>()[i])} - clamp(should[i]);
        energy += std::isfinite(change) ? change * change : 0;
      }
      for (ErrorSums& sums : channels_) sums.allowance += energy / layout_.channels;
    }
  }

  void conclude(LayerReport& report) const override {
    report.clipped = clipped_ / std::max(values_, 1.0);
    ErrorSums all;
    for (const ErrorSums& sums : channels_) all += sums;
    if (weights_ && all.signal > 0) report.gain = all.product / all.signal;
    if (layer_.judged()) report.fault = fault(report, all);
    if (report.fault.empty()) find_cause(report);
  }

 private:
  float clamp(float x) const { return levels_ ? levels_->clamp(x) : x; }

  void observe_output(std::span<const float> expected, std::span<const float> held) {
    if (!levels_) return;
    const Levels levels = *levels_;
    const std::vector<float>& ends = layer_.tap().value().clamp_range;
    for (size_t i = 0; i < expected.size(); ++i) {
      const float x = expected[i];
      if (!std::isfinite(x)) continue;
      const float inside = levels.clamp(x);
      error_ += square(double{held[i]} - x);
      clipping_ += square(double{x} - inside);
      rounding_ += square(inside - levels.round(x));
      if (std::abs(x - inside) > levels.step) ++clipped_;
      has_stray_values_ |=
          !(std::abs(held[i] - levels.round(held[i])) < levels.step / 16) && std::ranges::count(ends, held[i]) == 0;
      lowest_ = std::min(lowest_, x);
      highest_ = std::max(highest_, x);
    }
    values_ += static_cast<double>(expected.size());
  }

  // Each channel's mean error, where there is any. A few values cannot tell an offset from a wrong scale.
  std::vector<double> offsets(std::span<const float> expected, std::span<const float> held) const {
    constexpr size_t kFewest = 8;
    std::vector<double> totals(layout_.channels);
    std::vector<double> counts(layout_.channels);
    if (size_t{layout_.outer} * layout_.inner < kFewest) return totals;
    for_each_element(layout_, [&](size_t channel, size_t i) {
      const float error = held[i] - clamp(expected[i]);
      totals[channel] += error;
      counts[channel] += static_cast<double>(error != 0);
    });
    for (size_t c = 0; c < totals.size(); ++c) totals[c] = std::abs(totals[c]) / std::max(counts[c], 1.0);
    return totals;
  }

  std::string fault(const LayerReport& report, const ErrorSums& all) const {
    if (report.own.agreement().value_or(1) < kLeastAgreement)
      return formatted("given the same inputs, the float layer's output is only {}", report.own.text());

    double drift_variance = 0;
    for (const ErrorSums& sums : channels_) drift_variance += sums.allowance * sums.signal;
    const auto overrun = [](const ErrorSums& sums, double margin, double floor) {
      return sums.excess == 0 ? 0 : sums.excess / (margin * sums.allowance + floor * sums.signal);
    };
    const auto channel_overrun = [&](const ErrorSums& sums) { return overrun(sums, kChannelMargin, kChannelFloor); };
    const auto describe = [](const std::string& what, const ErrorSums& sums) {
      const double gain = sums.product / sums.signal;
      if (std::isfinite(gain) && std::abs(gain - 1) > 0.01 && square(gain - 1) * sums.signal > sums.excess / 4)
        return formatted("{} is about {:.3g} times what the float layer gives for the same inputs", what, gain);
      return formatted("{} is further from the float layer's, for the same inputs, than rounding can explain", what);
    };
    if (channels_.empty()) return "";
    const auto worst = std::ranges::max_element(channels_, {}, channel_overrun);
    const double layer_overrun = overrun(all, kLayerMargin, kLayerFloor);
    log::debug("{}: {:.3g} of the error allowed, and in channel {} {:.3g}", report.name, layer_overrun,
               worst - channels_.begin(), channel_overrun(*worst));

    const bool one_channel = weights_ && channels_.size() > 1 && channel_overrun(*worst) > 1;
    const bool drifts = std::abs(all.drift) > kLeastDrift * all.signal + kDriftDeviations * std::sqrt(drift_variance);
    const bool spread = !one_channel || worst->excess <= 0.9 * all.excess;
    if (spread && (layer_overrun > 1 || std::isnan(layer_overrun) || drifts)) return describe("its output", all);
    if (one_channel) return describe(formatted("channel {} of its output", worst - channels_.begin()), *worst);
    if (levels_ && has_stray_values_)
      return formatted("its values are not in steps of {:.4g}, which the package gives as their scale", levels_->step);
    return weights_ ? weights_->contradiction() : "";
  }

  void find_cause(LayerReport& report) const {
    constexpr float kWastedRange = 8;
    if (!levels_ || !(error_ > 0)) return;
    const std::string ranges =
        formatted("its values run from {:.4g} to {:.4g}, and it was calibrated for {:.4g} to {:.4g}", lowest_, highest_,
                  levels_->low, levels_->high);
    const std::string recalibrate = "; calibrate on samples like these inputs, and scaled as they are";
    const double rest = error_ - clipping_ - rounding_;
    if (clipping_ > std::max(rounding_, rest)) {
      report.cause = "clipping";
      report.advice = ranges + recalibrate;
    } else if (rounding_ >= rest) {
      report.cause = "rounding";
      const bool wasted = (highest_ - lowest_) * kWastedRange < levels_->high - levels_->low;
      report.advice = wasted                           ? ranges + recalibrate
                      : layer_.tap().value().bits < 16 ? "give it 16-bit activations, as --quant auto or 16a8w would"
                                                       : ranges + "; look for outliers in the model";
    } else if (!weights_ && channels_.front().allowance == 0) {
      report.cause = "arithmetic";
      report.advice = "the kernel only approximates the op, as by a table";
    } else {
      report.cause = weights_ ? "weights" : "operands";
      report.advice = formatted("give its {} more bits, as --quant auto would", report.cause);
    }
  }

  const Layer& layer_;
  std::optional<Levels> levels_;
  std::optional<WeightNoise> weights_;
  wire::Layout layout_;
  std::vector<ErrorSums> channels_;
  // Energies of the error, and counts.
  double error_ = 0;
  double clipping_ = 0;
  double rounding_ = 0;
  double values_ = 0;
  double clipped_ = 0;
  float lowest_ = 0;
  float highest_ = 0;
  bool has_stray_values_ = false;  // that the output's encoding cannot represent
};

}  // namespace

std::unique_ptr<LayerEvaluator> static_scale_evaluator(const Graph& graph, const Layer& layer) {
  return std::make_unique<StaticScaleEvaluator>(graph, layer);
}

}  // namespace hexane::compare
