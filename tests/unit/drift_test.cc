// The drift that a language model's rounding makes up for.
#include <gtest/gtest.h>

#include "compiler/quant/decoder/layer_inputs.h"

namespace hexane {
namespace {

// Of a matrix of one weight, whose inputs are all 1 and exact, and whose output is added to these streams.
float drift_with(const std::vector<float>& exact, const std::vector<float>& rounded) {
  constexpr ValueId kInput = 0, kStream = 1;
  const Shape shape{1, std::ssize(exact), 1};
  const auto sample = [&](const std::vector<float>& stream) {
    return Values{{kInput, make_tensor(DataType::kFloat32, shape, std::vector(stream.size(), 1.0F))},
                  {kStream, make_tensor(DataType::kFloat32, shape, stream)}};
  };
  const Values wanted[] = {sample(exact)}, live[] = {sample(rounded)};
  const Tensor weights = make_tensor(DataType::kFloat32, {1, 1}, std::vector{1.0F});
  return LayerInputs(kInput, live).drift(weights, wanted, kStream).at(0);
}

TEST(Drift, CountsAnAttentionSinksErrorByItsShareOfTheStream) {
  const float usual = drift_with({2, 2, 2, 2}, {1.5F, 2, 2, 2});
  EXPECT_GT(usual, 0);
  EXPECT_FLOAT_EQ(drift_with({1024, 2, 2, 2}, {768, 2, 2, 2}), usual);
}

}  // namespace
}  // namespace hexane
