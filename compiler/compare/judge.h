// Judging one layer alone. Given the inputs that the engine had, the float layer says what should have come out.
// Clipping and rounding that, and rounding the weights and other operands, explain some of the difference. Whatever is
// far beyond them is the fault of the engine or of the package.
#pragma once

#include <optional>
#include <vector>

#include "compiler/compare/report.h"
#include "compiler/compare/weights.h"

namespace hexane::compare {

class Judge {
 public:
  Judge(const Graph& graph, const Layer& layer);

  // `inputs` are as the source model has them. The other two are as they are felt, without gains.
  void observe(const std::vector<const Tensor*>& inputs, const Tensor& expected, const Tensor& held);

  // Needs the report's accuracies.
  void conclude(LayerReport& report) const;

 private:
  // Sums over one channel, or over a whole output that has no weights.
  struct Sums {
    double signal = 0;     // the energy of what is in range
    double product = 0;    // of that and what the engine gave
    double excess = 0;     // the energy of the error beyond rounding
    double drift = 0;      // the product of that error and the signal
    double allowance = 0;  // the energy that rounding weights and operands is likely to add

    void operator+=(const Sums& other);
  };

  void observe_output(std::span<const float> expected, std::span<const float> held);
  std::vector<double> offsets(std::span<const float> expected, std::span<const float> held) const;
  float clamp(float x) const { return grid_ ? grid_->clamp(x) : x; }
  std::string fault(const LayerReport& report) const;
  void find_cause(LayerReport& report) const;

  const Layer& layer_;
  std::optional<Grid> grid_;
  std::optional<WeightNoise> weights_;
  wire::Layout layout_;
  std::vector<Sums> channels_;
  // Energies of the error, and counts.
  double error_ = 0;
  double clipping_ = 0;
  double rounding_ = 0;
  double values_ = 0;
  double clipped_ = 0;
  double off_grid_ = 0;
  float lowest_ = 0;
  float highest_ = 0;
};

}  // namespace hexane::compare
