#pragma once

#include <span>
#include <vector>

namespace hexane {

// An orthogonal map that spreads any one element evenly over all: random signs, then Hadamard's transform over the
// size's factors of two, and Hartley's over what is left. A size always gives the same map.
class HadamardRotation {
 public:
  explicit HadamardRotation(size_t size);

  // Rotates each run of `size` values.
  void apply(std::span<float> values) const;

 private:
  void apply_once(std::span<float> values, std::vector<float>& copy) const;

  size_t run_;                // the power of two
  std::vector<float> signs_;  // with the factor that keeps lengths
  std::vector<float> waves_;  // cosine plus sine, once round the odd factor
};

}  // namespace hexane
