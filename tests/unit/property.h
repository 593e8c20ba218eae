#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

// Checks a property on seeded cases, so that every run is the same.
void check_property(int cases, const auto& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = cases;
  const rc::detail::TestResult result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
}

// From `low` to `high`, both included, over the whole range from the first case on.
inline uint32_t pick(uint32_t low, uint32_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint64_t>(low, uint64_t{high} + 1));
}
