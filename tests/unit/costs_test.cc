#include "runtime/engines/hvx/processor.h"

#include <gtest/gtest.h>

namespace hexane::hvx {
namespace {

// Only a real DSP gives such timings: on one clock, whose low 32 bits wrap.
TEST(Costs, ADevicesCyclesBecomeTimesAndKeepTheirGaps) {
  index::PartitionT partition;
  for (const uint32_t end : {1, 2}) partition.nodes.emplace_back(std::make_unique<index::NodeT>())->commands_end = end;
  const std::array commands{wire::Command::from(wire::Add{}), wire::Command::from(wire::Add{})};
  CallCost measurement{
      .threads = 2, .timings = std::vector<wire::Timing>(2 * wire::kMaxThreads), .nanoseconds_per_cycle = 0.5};
  measurement.timings[0] = {-90U, 80};
  measurement.timings[1] = {-100U, 60};
  measurement.timings[wire::kMaxThreads] = {10, 30};
  measurement.timings[wire::kMaxThreads + 1] = {20, 40};

  Profile profile;
  record(partition, {.commands = commands}, {}, measurement, profile);
  std::vector<uint64_t> starts;
  for (const Profile::Entry& entry : profile.nodes) {
    for (const Profile::Span& span : entry.spans) starts.push_back(span.start);
  }
  EXPECT_EQ(starts, (std::vector<uint64_t>{10, 0, 110, 120}));
  EXPECT_EQ(profile.clock, 160);
  EXPECT_EQ(profile.nodes[0].cycles, 80);
  EXPECT_EQ(profile.nodes[1].nanoseconds, 20);
  EXPECT_FALSE(profile.nodes[1].packets);
}

}  // namespace
}  // namespace hexane::hvx
