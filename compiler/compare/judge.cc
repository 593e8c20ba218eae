#include "compiler/compare/judge.h"

#include <cmath>

#include "compiler/interpreter/observe.h"
#include "runtime/base/log.h"

namespace hexane::compare {
namespace {

// How many times the likely energy an error must have. Error-compensating rounding moves weights further than plain
// rounding does, which shows on inputs unlike the calibration's; and one channel's error is mostly a single draw.
constexpr double kLayerMargin = 32;
constexpr double kChannelMargin = 100;
// Shares of the signal's energy that are left to the kernels' own approximations.
constexpr double kLayerFloor = 2e-4;
constexpr double kChannelFloor = 1e-3;
// A gain that clipping the weights cannot cause, and the standard deviations by which it must exceed chance.
constexpr double kLeastDrift = 0.1;
constexpr double kDriftDeviations = 6;
// Integers differ at ties.
constexpr double kLeastAgreement = 0.9;

double square(double x) { return x * x; }

}  // namespace

void Judge::Sums::operator+=(const Sums& other) {
  signal += other.signal;
  product += other.product;
  excess += other.excess;
  drift += other.drift;
  allowance += other.allowance;
}

Judge::Judge(const Graph& graph, const Layer& layer)
    : layer_(layer), layout_{1, 1, static_cast<uint32_t>(element_count(layer.probe().value().shape))} {
  if (layer.probe().is_quantised()) grid_.emplace(layer.probe().value());
  if (layer.is_weighted()) layout_ = weights_.emplace(graph, layer).output_layout();
  channels_.resize(layout_.channels);
}

void Judge::observe_output(std::span<const float> expected, std::span<const float> held) {
  if (!grid_) return;
  const Grid grid = *grid_;
  const std::vector<float>& felt = layer_.probe().value().clamp_range;
  double error = 0;
  double clipping = 0;
  double rounding = 0;
  size_t clipped = 0;
  size_t off_grid = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const float x = expected[i];
    if (!std::isfinite(x)) continue;
    const float inside = grid.clamp(x);
    error += square(double{held[i]} - x);
    clipping += square(double{x} - inside);
    rounding += square(inside - grid.round(x));
    clipped += std::abs(x - inside) > grid.step;
    off_grid += !(std::abs(held[i] - grid.round(held[i])) < grid.step / 16) && std::ranges::count(felt, held[i]) == 0;
    lowest_ = std::min(lowest_, x);
    highest_ = std::max(highest_, x);
  }
  error_ += error;
  clipping_ += clipping;
  rounding_ += rounding;
  clipped_ += static_cast<double>(clipped);
  off_grid_ += static_cast<double>(off_grid);
  values_ += static_cast<double>(expected.size());
}

// Each channel's mean error, where there is any. A few values cannot tell an offset from a wrong scale.
std::vector<double> Judge::offsets(std::span<const float> expected, std::span<const float> held) const {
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

void Judge::observe(const std::vector<const Tensor*>& inputs, const Tensor& expected, const Tensor& held) {
  if (held.type() != DataType::kFloat32 || held.bytes().empty()) return;
  const index::ValueT& value = layer_.probe().value();
  const std::span<const float> should = expected.values<float>();
  const std::span<const float> is = held.values<float>();
  observe_output(should, is);

  // Kernels may miss the nearest step by one, or at 16 bits by a few.
  std::vector<double> slack(layout_.channels, !grid_ ? 0 : grid_->step * (value.bits > 8 ? 4 : 1.01));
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
    Sums& sums = channels_[channel];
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
    const Tensor other = as_felt(without_gains(std::move(*noisy), value), value);
    double energy = 0;
    for (size_t i = 0; i < should.size(); ++i) {
      const double change = double{clamp(other.values<float>()[i])} - clamp(should[i]);
      energy += std::isfinite(change) ? change * change : 0;
    }
    for (Sums& sums : channels_) sums.allowance += energy / layout_.channels;
  }
}

std::string Judge::fault(const LayerReport& report) const {
  if (report.own.agreement().value_or(1) < kLeastAgreement)
    return formatted("given the same inputs, the float layer's output is only {}", report.own.text());

  Sums all;
  double drift_variance = 0;
  for (const Sums& sums : channels_) {
    all += sums;
    drift_variance += sums.allowance * sums.signal;
  }
  const auto overrun = [](const Sums& sums, double margin, double floor) {
    return sums.excess == 0 ? 0 : sums.excess / (margin * sums.allowance + floor * sums.signal);
  };
  const auto channel_overrun = [&](const Sums& sums) { return overrun(sums, kChannelMargin, kChannelFloor); };
  const auto describe = [](const std::string& what, const Sums& sums) {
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
  if (grid_ && off_grid_ > 0)
    return formatted("its values are not in steps of {:.4g}, which the package gives as their scale", grid_->step);
  return weights_ ? weights_->contradiction() : "";
}

void Judge::find_cause(LayerReport& report) const {
  constexpr float kWastedRange = 8;
  if (!grid_ || !(error_ > 0)) return;
  const std::string ranges =
      formatted("its values run from {:.4g} to {:.4g}, and it was calibrated for {:.4g} to {:.4g}", lowest_, highest_,
                grid_->low, grid_->high);
  const std::string recalibrate = "; calibrate on samples like these inputs, and scaled as they are";
  const double rest = error_ - clipping_ - rounding_;
  if (clipping_ > std::max(rounding_, rest)) {
    report.cause = "clipping";
    report.advice = ranges + recalibrate;
  } else if (rounding_ >= rest) {
    report.cause = "rounding";
    const bool wasted = (highest_ - lowest_) * kWastedRange < grid_->high - grid_->low;
    report.advice = wasted                             ? ranges + recalibrate
                    : layer_.probe().value().bits < 16 ? "give it 16-bit activations, as --quant auto or 16a8w would"
                                                       : ranges + "; look for outliers in the model";
  } else if (!weights_ && channels_.front().allowance == 0) {
    report.cause = "arithmetic";
    report.advice = "the kernel only approximates the op, as by a table";
  } else {
    report.cause = weights_ ? "weights" : "operands";
    report.advice = formatted("give its {} more bits, as --quant auto would", report.cause);
  }
}

void Judge::conclude(LayerReport& report) const {
  report.clipped = clipped_ / std::max(values_, 1.0);
  Sums all;
  for (const Sums& sums : channels_) all += sums;
  if (weights_ && all.signal > 0) report.gain = all.product / all.signal;
  if (layer_.judged()) report.fault = fault(report);
  if (report.fault.empty()) find_cause(report);
}

}  // namespace hexane::compare
