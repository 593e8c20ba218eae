// The orthogonal matrix that rotation uses.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "compiler/transforms/rotate.h"

namespace hexane {

void walsh_hadamard(std::span<float> values, size_t run) {
  for (size_t half = 1; half < run; half *= 2) {
    for (size_t start = 0; start < values.size(); start += 2 * half) {
      for (size_t i = start; i < start + half; ++i) {
        const float other = values[i + half];
        values[i + half] = values[i] - other;
        values[i] += other;
      }
    }
  }
}

void hadamard_rotate(std::span<float> values, size_t size) {
  const size_t run = size_t{1} << std::countr_zero(size);
  std::mt19937 random(size);
  std::vector<float> signs(size);  // with the factor that keeps lengths
  for (float& sign : signs) sign = (random() % 2 == 0 ? 1.0F : -1.0F) / std::sqrt(static_cast<float>(size));
  std::vector<float> hartley(size / run);
  for (size_t i = 0; i < hartley.size(); ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(hartley.size());
    hartley[i] = static_cast<float>(std::cos(angle) + std::sin(angle));
  }

  for (std::vector<float> copy(size); !values.empty(); values = values.subspan(size)) {
    std::ranges::transform(values, signs, copy.begin(), std::multiplies());
    walsh_hadamard(copy, run);
    std::ranges::fill(values.first(size), 0);
    for (size_t to = 0; to < hartley.size(); ++to) {
      for (size_t from = 0; from < hartley.size(); ++from) {
        const float weight = hartley[to * from % hartley.size()];
        for (size_t i = 0; i < run; ++i) values[to * run + i] += weight * copy[from * run + i];
      }
    }
  }
}

}  // namespace hexane
