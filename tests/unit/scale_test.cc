#include <cmath>

#include "compiler/engines/hvx/packing.h"
#include "tests/unit/property.h"

namespace hexane::hvx {
namespace {

constexpr wire::Output kCentred{.zero_point = 128, .min = 0, .max = 255};

int requantise(int32_t sum, double factor) { return kCentred.from_half_steps(to_scale(factor).half_steps(sum)) - 128; }

TEST(Scale, RoundsHalvesUpAndSaturates) {
  EXPECT_EQ(requantise(5, 0.5), 3);
  EXPECT_EQ(requantise(-5, 0.5), -2);
  EXPECT_EQ(requantise(7, 3), 21);
  EXPECT_EQ(requantise(INT32_MAX, 1e6), 127);
  EXPECT_EQ(requantise(INT32_MIN, 1e30), -128);
  EXPECT_EQ(requantise(INT32_MAX, 1e-30), 0);
  EXPECT_EQ(requantise(100, std::nextafter(0.25, 0)), 25);
}

TEST(Scale, IsWithinAHundredthOfAStepOfRealArithmetic) {
  check_property(2000, [] {
    const double factor = std::exp2(pick(0, 30'000) / 1000.0 - 23);
    const auto sum = static_cast<int32_t>((pick(0, 25'400) / 100.0 - 127) / factor);
    RC_ASSERT(std::abs(requantise(sum, factor) - sum * factor) <= 0.51);
  });
}

}  // namespace
}  // namespace hexane::hvx
