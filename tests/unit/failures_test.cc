#include "runtime/diagnosis/failures.h"

#include <gtest/gtest.h>

#include "runtime/engines/qnn/qairt.h"

namespace hexane {
namespace {

std::string_view cause_of(const std::vector<std::string>& log) {
  const Failure* failure = diagnose(log);
  return failure != nullptr ? failure->cause : "unknown";
}

TEST(Diagnosis, TakesTheFirstCauseAndNotTheSymptom) {
  EXPECT_EQ(cause_of({"Transport layer setup failed: 14001", "<E> Unsupported HTP arch 69", "error 5000"}),
            "the model was compiled for a newer chip");
  EXPECT_EQ(cause_of({"Failed to create device. Error: 14001"}), "the DSP could not load QNN's skel");
  EXPECT_EQ(cause_of({"Failed to finalize graph with err 1002", "op requires 0x480000 bytes of TCM"}),
            "one op is too large for VTCM");
}

TEST(Diagnosis, ReadsCodesInDecimalAndHexButNotOtherNumbers) {
  EXPECT_EQ(cause_of({"failed with err 0x138D"}), cause_of({"Error code: 5005"}));
  EXPECT_EQ(cause_of({"has incorrect Value 0, expected >= 69"}), "QAIRT is probably older than this chip");
  EXPECT_EQ(cause_of({"has incorrect Value 68, expected >= 73"}), "an op needs a newer architecture at this precision");
  EXPECT_EQ(cause_of({"read 5005 bytes", "error 50051", "qnn_model.cc:1007 failed"}), "unknown");
}

TEST(Diagnosis, EveryRowCanBeReachedByEachOfItsSigns) {
  for (const Failure& failure : known_failures()) {
    for (const auto& phrases : failure.signs) EXPECT_EQ(cause_of({"error " + join(phrases, " ... ")}), failure.cause);
  }
}

// No restart can be provoked without a device, so this gives the plugin's message for one to the code around a run.
TEST(Restart, RebuildsAndRetriesOnceAndOnlyAfterARestart) {
  const auto attempt = [](int failures, const char* message) {
    std::string steps;
    const auto run = [&] {
      steps += "run ";
      qnn::explained("run", [&] {
        if (failures-- > 0) throw std::runtime_error(message);
      });
    };
    try {
      qnn::surviving_restart(run, [&] { steps += "rebuild "; });
    } catch (const Error&) {
      steps += "fail";
    }
    return steps;
  };
  const char* restart = "NPU crashed. SSR detected. Caused QNN graph execute error. Error code: 1007";
  EXPECT_EQ(attempt(1, restart), "run rebuild run ");
  EXPECT_EQ(attempt(2, restart), "run rebuild run fail");
  EXPECT_EQ(attempt(1, "QNN graph execute error. Error code: 1011"), "run fail");
}

TEST(QairtVersion, ComparesAsNumbers) {
  EXPECT_EQ(short_version("v2.22.0.240425235059_92863"), "2.22.0");
  EXPECT_TRUE(is_older("2.9.0", "2.51.0"));
  EXPECT_FALSE(is_older("2.51.0", "2.51.3"));
  EXPECT_FALSE(is_older("2.51.0", ""));
}

}  // namespace
}  // namespace hexane
