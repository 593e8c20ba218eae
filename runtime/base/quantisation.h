// The quantisation arithmetic that the compiler and the runtime must agree on.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

namespace hexane {

// As ONNX's QuantizeLinear: ties go to even, and the result saturates. NaN becomes zero.
template <typename Unsigned>
Unsigned quantise_to(float value, float scale, int zero_point) {
  constexpr float kLargest = std::numeric_limits<Unsigned>::max();
  const float steps = std::nearbyint(value / scale);
  return static_cast<Unsigned>(
      std::clamp((std::isnan(steps) ? 0 : steps) + static_cast<float>(zero_point), 0.0F, kLargest));
}

// The zero point with 0x80 in each byte, so that flipping each byte's top bit gives signed byte planes.
constexpr int centred_zero_point(int largest) { return largest / 0xff * 0x80; }

}  // namespace hexane
