#include "compiler/engines/hvx/lowering/lut.h"

#include "compiler/ir/unsupported.h"

#include <algorithm>
#include <cmath>

namespace hexane::hvx {
namespace {

using wire::Table;

constexpr size_t kMaxWindows = 32;

// In steps of 16 bits. An 8-bit output is the high byte, so half of its step is added to round it.
std::vector<double> targets_of(const std::vector<float>& results, Grid grid) {
  const auto first_number = std::ranges::find_if(results, [](float result) { return !std::isnan(result); });
  double last = first_number != results.end() ? *first_number : 0;
  std::vector<double> targets;
  for (const float result : results) {
    if (!std::isnan(result)) last = result;
    const double steps = std::clamp<double>(last / grid.scale + grid.zero_point, 0, grid.largest());
    targets.push_back(grid.digits == 1 ? steps * 256 + 127.5 : steps);
  }
  return targets;
}

void set(uint8_t (&digits)[2][Table::kSegments], size_t segment, double value) {
  const auto steps = static_cast<uint16_t>(std::clamp<double>(std::round(value), 0, UINT16_MAX));
  digits[0][segment] = steps;
  digits[1][segment] = steps >> 8;
}

// Each segment is the chord of its values, moved to lie midway between the furthest on either side.
LutWindow fit(std::span<const double> targets, uint16_t origin, uint16_t zoom) {
  LutWindow window{{}, origin, zoom};
  const size_t count = targets.size() / Table::kSegments;
  for (size_t segment = 0; segment < Table::kSegments; ++segment) {
    const std::span values = targets.subspan(segment * count, count);
    const double slope = count > 1 ? (values.back() - values.front()) / static_cast<double>(count - 1) : 0;
    double low = values.front();
    double high = values.front();
    for (size_t i = 0; i < count; ++i) {
      low = std::min(low, values[i] - slope * static_cast<double>(i));
      high = std::max(high, values[i] - slope * static_cast<double>(i));
    }
    set(window.segments.starts, segment, (low + high) / 2);
    set(window.segments.ends, segment, (low + high) / 2 + slope * static_cast<double>(count));
  }
  return window;
}

}  // namespace

std::vector<LutWindow> fit_table(const std::vector<float>& results, Grid grid) {
  const std::vector<double> targets = targets_of(results, grid);
  std::vector<LutWindow> windows{fit(targets, 0, 0)};
  if (targets.size() == Table::kSegments) return windows;

  // Where outliers set the range, most results are a few steps from zero, and a chord's error would bias them all.
  constexpr double kSmall = 256;
  const auto is_close = [&](const LutWindow& window, size_t input) {
    const double tolerance = grid.digits == 1 ? 16 : std::abs(targets[input] - grid.zero_point) < kSmall ? 1 : 2;
    return std::abs(window.segments.at((input - window.origin) << window.zoom) - targets[input]) <= tolerance;
  };
  // From each input that is too far off, the widest window that is close throughout. The narrowest is exact.
  for (size_t input = 0; input < targets.size(); ++input) {
    if (is_close(windows.front(), input)) continue;
    if (windows.size() == kMaxWindows) refuse("it jumps or bends too often for a table of 16 bits");
    for (uint16_t zoom = 1;; ++zoom) {
      const size_t size = targets.size() >> zoom;
      const size_t origin = std::min(input, targets.size() - size);
      const LutWindow window = fit(std::span(targets).subspan(origin, size), origin, zoom);
      size_t end = origin;
      while (end < origin + size && is_close(window, end)) ++end;
      if (end < origin + size) continue;
      windows.push_back(window);
      input = end - 1;
      break;
    }
  }
  return windows;
}

}  // namespace hexane::hvx
