#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace hexane {

// As ONNX's QuantizeLinear: ties go to even, and the result saturates. NaN becomes zero.
inline uint8_t quantise_uint8(float value, float scale, int zero_point) {
  const float steps = std::nearbyint(value / scale);
  return static_cast<uint8_t>(
      std::clamp((std::isnan(steps) ? 0 : steps) + static_cast<float>(zero_point), 0.0F, 255.0F));
}

}  // namespace hexane
