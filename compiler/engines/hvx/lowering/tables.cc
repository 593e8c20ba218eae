#include "compiler/engines/hvx/lowering/tables.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <ranges>

#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using wire::Lut;
using wire::Spline;

// The results, in steps of 16 bits. An 8-bit output is the high byte, so half of its step is added to round it.
std::vector<double> targets_of(const std::vector<float>& results, QuantParams quant) {
  const auto first_number = std::ranges::find_if(results, [](float result) { return !std::isnan(result); });
  double last = first_number != results.end() ? *first_number : 0;
  std::vector<double> targets;
  for (const float result : results) {
    if (!std::isnan(result)) last = result;
    const double steps = std::clamp<double>(last / quant.scale + quant.zero_point, 0, quant.largest());
    targets.push_back(quant.bytes == 1 ? steps * 256 + 127.5 : steps);
  }
  return targets;
}

// Where outliers set the range, most results are a few steps from zero, and a curve's error would bias them all.
double tolerance_at(double target, QuantParams quant, double near_zero) {
  constexpr double kSmall = 256;
  return quant.bytes == 1 ? 16 : std::abs(target - quant.zero_point) < kSmall ? near_zero : 2;
}

void set(uint8_t (&byte_planes)[2][Lut::kSegments], size_t segment, double value) {
  const auto steps = static_cast<uint16_t>(std::clamp<double>(std::round(value), 0, UINT16_MAX));
  byte_planes[0][segment] = steps;
  byte_planes[1][segment] = steps >> 8;
}

// Piecewise-linear fit: each segment is the chord of its values, shifted to even out its largest errors either side.
LutRange fit(std::span<const double> targets, uint16_t origin, uint16_t zoom) {
  LutRange range{{}, origin, zoom};
  const size_t count = targets.size() / Lut::kSegments;
  for (size_t segment = 0; segment < Lut::kSegments; ++segment) {
    const std::span values = targets.subspan(segment * count, count);
    const double slope = count > 1 ? (values.back() - values.front()) / static_cast<double>(count - 1) : 0;
    double low = values.front();
    double high = values.front();
    for (size_t i = 0; i < count; ++i) {
      low = std::min(low, values[i] - slope * static_cast<double>(i));
      high = std::max(high, values[i] - slope * static_cast<double>(i));
    }
    set(range.segments.starts, segment, (low + high) / 2);
    set(range.segments.ends, segment, (low + high) / 2 + slope * static_cast<double>(count));
  }
  return range;
}

// The length of the run at the start whose values all round as the first does.
size_t flat_run(const auto& begin, const auto& end) {
  return std::find_if(begin, end, [&](double target) { return std::round(target) != std::round(*begin); }) - begin;
}

// The least input from which the function keeps near its chord up to `top`.
size_t straight_from(std::span<const double> targets, size_t low, size_t top) {
  constexpr double kStray = 0.4;  // steps
  const auto bends = [&](size_t start) {
    const double slope = (targets[top] - targets[start]) / static_cast<double>(top - start);
    for (size_t i = start; i < top; i += 1 + (top - start) / 1024) {
      if (std::abs(targets[start] + slope * static_cast<double>(i - start) - targets[i]) > kStray) return true;
    }
    return false;
  };
  size_t bent = low;
  while (low + 1 < top && bends(low)) low = (bent = low) + 1 + (top - low) / 256;
  // A corner, such as HardSwish's, must not fall inside the last cubic.
  const auto between = std::views::iota(bent, low);
  return bent + (std::ranges::partition_point(between, bends) - between.begin());
}

// The polynomial in t that meets a function at the Chebyshev-Radau nodes from 0 to `length`, which nearly minimises the
// largest error. Its constant is whole, since rounding that afterwards would shift every result alike. A short stretch
// gets a lower degree, or noise in the function would swell its terms.
std::array<double, Spline::kTerms> interpolating(double length, auto function) {
  const size_t count = length > 1.0 / 4 ? 4 : length > 1.0 / 32 ? 3 : length > 0 ? 2 : 1;
  std::array<double, Spline::kTerms> nodes{};
  std::array<double, Spline::kTerms> differences{};  // Newton's
  for (size_t i = 0; i < count; ++i) {
    nodes[i] =
        length * (1 - std::cos(std::numbers::pi * static_cast<double>(i) / (static_cast<double>(count) - 0.5))) / 2;
    differences[i] = i == 0 ? std::round(function(0)) : function(nodes[i]);
    for (size_t j = 0; j < i; ++j) differences[i] = (differences[i] - differences[j]) / (nodes[i] - nodes[j]);
  }
  std::array<double, Spline::kTerms> terms{};
  for (size_t i = count; i-- > 0;) {
    for (size_t term = Spline::kTerms - 1; term > 0; --term) terms[term] = terms[term - 1] - nodes[i] * terms[term];
    terms[0] = differences[i] - nodes[i] * terms[0];
  }
  return terms;
}

// Cubics from `low` to `high`, and a line from there to `top`. None if a number does not fit its field.
std::optional<SplineFit> spline_of(std::span<const double> targets, size_t low, size_t high, size_t top, uint8_t bits) {
  SplineFit fit{};
  Spline& spline = fit.command;
  spline.low = low;
  spline.high = high;
  spline.bits = bits;
  spline.zoom = static_cast<int8_t>(std::min<size_t>(UINT16_MAX / std::max<size_t>(high - low, 1), INT8_MAX));
  const double width = std::ldexp(1.0, 16 - bits) / spline.zoom;  // of a segment, in steps of the input

  std::vector<std::array<double, Spline::kTerms>> cubics;
  const auto segments = static_cast<int>((static_cast<double>(high) - static_cast<double>(low) + 1e-6) / width) + 1;
  for (int segment = 0; segment < segments; ++segment) {
    const double start = static_cast<double>(low) + segment * width;
    cubics.push_back(interpolating(std::clamp((static_cast<double>(high) - start) / width, 0.0, 1.0), [&](double t) {
      const auto input = std::min(static_cast<size_t>(start + t * width), high);
      return std::lerp(targets[input], targets[std::min(input + 1, high)],
                       start + t * width - static_cast<double>(input));
    }));
  }
  // The shorter a segment is taken to be, the larger its terms, and the less their rounding counts.
  double length = 1.0 / 8;
  const auto overflows = [&](const auto& cubic) {
    return std::abs(cubic[1]) / length + std::abs(cubic[2]) / length / length +
               std::abs(cubic[3]) / length / length / length >
           INT16_MAX;
  };
  while (length <= 1 && std::ranges::any_of(cubics, overflows)) length *= 2;
  if (length > 1) return std::nullopt;
  spline.stretch = static_cast<int8_t>(std::ldexp(length, bits - 1));
  for (size_t segment = 0; segment < cubics.size(); ++segment) {
    cubics[segment][0] += INT16_MIN;
    for (size_t term = 0; term < Spline::kTerms; ++term) {
      const double scaled = std::round(cubics[segment][term] / std::pow(length, term));
      fit.table.terms[term][segment] = static_cast<int16_t>(std::clamp<double>(scaled, INT16_MIN, INT16_MAX));
    }
  }

  const double slope = top > high ? (targets[top] - spline.at(fit.table, high)) / static_cast<double>(top - high) : 0;
  if (slope < 0 || slope > UINT16_MAX) return std::nullopt;
  // The kernel's product must stay within 31 bits.
  const double most = std::min<double>(UINT16_MAX, INT32_MAX / static_cast<double>(targets.size() - high));
  for (spline.slope_shift = Spline::kMaxSlopeShift;
       std::ldexp(slope, spline.slope_shift) > most && spline.slope_shift > 0;)
    --spline.slope_shift;
  spline.slope = static_cast<uint16_t>(std::lround(std::ldexp(slope, spline.slope_shift)));
  return fit;
}

}  // namespace

bool is_identity(const std::vector<float>& results, QuantParams quant) {
  constexpr double kTie = 0.51;  // a zero point's rounding can leave a bound half a step inside the range
  for (int stored = 0; const float result : results) {
    if (!(std::abs(result / double{quant.scale} + quant.zero_point - stored++) < kTie)) return false;
  }
  return std::ssize(results) == quant.largest() + 1;
}

std::vector<LutRange> fit_lut(const std::vector<float>& results, QuantParams quant) {
  const std::vector<double> targets = targets_of(results, quant);
  std::vector<LutRange> ranges{fit(targets, 0, 0)};
  if (targets.size() == Lut::kSegments) return ranges;

  constexpr size_t kMaxRanges = 32;
  const auto is_close = [&](const LutRange& range, size_t input) {
    return std::abs(range.segments.at((input - range.origin) << range.zoom) - targets[input]) <=
           tolerance_at(targets[input], quant, 1);
  };
  // From each input whose error is too large, add the widest range that is close throughout. The narrowest is exact.
  for (size_t input = 0; input < targets.size(); ++input) {
    if (is_close(ranges.front(), input)) continue;
    if (ranges.size() == kMaxRanges) refuse("it jumps or bends too often for a table of 16 bits");
    for (uint16_t zoom = 1;; ++zoom) {
      const size_t size = targets.size() >> zoom;
      const size_t origin = std::min(input, targets.size() - size);
      const LutRange range = fit(std::span(targets).subspan(origin, size), origin, zoom);
      size_t end = origin;
      while (end < origin + size && is_close(range, end)) ++end;
      if (end < origin + size) continue;
      ranges.push_back(range);
      input = end - 1;
      break;
    }
  }
  return ranges;
}

std::optional<SplineFit> fit_spline(const std::vector<float>& results, QuantParams quant) {
  constexpr double kNearZero = 1.5;  // steps; its arithmetic alone rounds by up to 1.25, either way alike
  const std::vector<double> targets = targets_of(results, quant);
  const size_t low = flat_run(targets.begin(), targets.end()) - 1;
  // The last input before the function levels off, or reaches the end of the output's range.
  const size_t top =
      std::max(low, targets.size() - 1 - std::min(flat_run(targets.rbegin(), targets.rend()), targets.size() - 1));
  const auto is_close = [&](const SplineFit& fit) {
    for (size_t input = 0; input < targets.size(); ++input) {
      // What is beyond the middle of the last step of 8 bits is that step.
      const double result = std::min<double>(fit.command.at(fit.table, input), quant.bytes == 1 ? 0xff80 : UINT16_MAX);
      // All that saturates at a flat end shares one error.
      const double near_zero = input <= low || input > top ? 0.5 : kNearZero;
      if (std::abs(result - targets[input]) > tolerance_at(targets[input], quant, near_zero)) return false;
    }
    return true;
  };
  const size_t level = std::min(top + 1, targets.size() - 1);
  for (const uint8_t bits : {Spline::kFewestBits, Spline::kMostBits}) {
    for (const auto& [high, end] : {std::pair(straight_from(targets, low, top), top), {level, level}}) {
      if (std::optional fit = spline_of(targets, low, high, end, bits); fit && is_close(*fit)) return fit;
    }
  }
  return std::nullopt;
}

}  // namespace hexane::hvx
