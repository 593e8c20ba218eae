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

// Three commands that each read 256 bytes and write 128: on both threads, on neither, and on the second alone.
TEST(Costs, OnlySharesThatRanCount) {
  index::PartitionT partition;
  partition.nodes.emplace_back(std::make_unique<index::NodeT>())->commands_end = 3;
  wire::Add add{};
  add.vectors = 1;
  add.output.buffer = add.terms[0].start.buffer = add.terms[1].start.buffer = wire::kSpill;
  const std::vector commands(3, wire::Command::from(add));
  CallCost call{
      .threads = 2, .packets = 500, .spin_packets = 7, .timings = std::vector<wire::Timing>(3 * wire::kMaxThreads)};
  call.timings[0] = {5, 80, 100};
  call.timings[1] = {9, 60, 50};
  call.timings[2 * wire::kMaxThreads + 1] = {900, 40};

  Profile profile;
  record(partition, {.commands = commands}, {}, call, profile);
  const Profile::Entry& entry = profile.nodes.at(0);
  ASSERT_EQ(entry.spans.size(), 3);
  EXPECT_EQ(std::pair(entry.spans[2].start, entry.spans[2].thread), std::pair(uint64_t{80}, uint16_t{1}));
  EXPECT_EQ(entry.ddr_read, 512);
  EXPECT_EQ(entry.dma_bytes, 150);
  EXPECT_EQ(profile.spin_packets, 7);
  ASSERT_EQ(entry.commands.size(), 2);
  EXPECT_EQ(entry.commands[0].busiest_packets, 80);
  EXPECT_EQ(entry.commands[0].dma_bytes, 150);
  EXPECT_EQ(entry.commands[0].other_bytes, 256 - 150 + 128);

  // The same on a device's clock, where the gap before the last share is kept.
  call.packets.reset();
  record(partition, {.commands = commands}, {}, call, profile = {});
  EXPECT_EQ(profile.nodes.at(0).spans.at(2).start, 895);
}

TEST(Costs, EachPathToMemoryHasItsOwnBandwidth) {
  const Speed speed{.clock_ghz = {2.05}, .ddr_gb_per_s = {10}, .dma_gb_per_s = {50}};
  const Estimate streaming = speed.estimate({1'000'000, 50'000'000, 20'000'000});
  EXPECT_DOUBLE_EQ(streaming.milliseconds(), 1 + 2 + 0.003);
  EXPECT_STREQ(streaming.bound(), "memory");
  const Estimate multiplying = speed.estimate({4'000'000, 50'000'000, 20'000'000});
  EXPECT_DOUBLE_EQ(multiplying.milliseconds(), 4 + 0.003);
  EXPECT_STREQ(multiplying.bound(), "compute");
  EXPECT_STREQ(speed.estimate({1000, 1000, 1000}).bound(), "overhead");
}

}  // namespace
}  // namespace hexane::hvx
