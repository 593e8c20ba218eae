#include "compiler/transforms/hadamard.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace hexane {

HadamardRotation::HadamardRotation(size_t size)
    : run_(size_t{1} << std::countr_zero(size)), signs_(size), waves_(size / run_) {
  std::mt19937 random(size);
  for (float& sign : signs_) sign = (random() % 2 == 0 ? 1.0F : -1.0F) / std::sqrt(static_cast<float>(size));
  for (size_t i = 0; i < waves_.size(); ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(waves_.size());
    waves_[i] = static_cast<float>(std::cos(angle) + std::sin(angle));
  }
}

void HadamardRotation::apply(std::span<float> values) const {
  std::vector<float> copy(signs_.size());
  for (size_t start = 0; start < values.size(); start += copy.size())
    apply_once(values.subspan(start, copy.size()), copy);
}

void HadamardRotation::apply_once(std::span<float> values, std::vector<float>& copy) const {
  std::ranges::transform(values, signs_, copy.begin(), std::multiplies());
  for (size_t half = 1; half < run_; half *= 2) {
    for (size_t start = 0; start < copy.size(); start += 2 * half) {
      for (size_t i = start; i < start + half; ++i) {
        const float other = copy[i + half];
        copy[i + half] = copy[i] - other;
        copy[i] += other;
      }
    }
  }
  std::ranges::fill(values, 0);
  for (size_t to = 0; to < waves_.size(); ++to) {
    for (size_t from = 0; from < waves_.size(); ++from) {
      const float wave = waves_[to * from % waves_.size()];
      for (size_t i = 0; i < run_; ++i) values[to * run_ + i] += wave * copy[from * run_ + i];
    }
  }
}

}  // namespace hexane
