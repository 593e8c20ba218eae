#include <random>

#include "tests/sim/harness.h"

namespace hexane::probe {
namespace {

using Steps = std::vector<DmaStep>;
using enum DmaStep::Action;

constexpr uint32_t kSourceBytes = 1 << 20;

// A chip that takes the linear descriptor, or one that takes the wide one, with a mapping whose line n holds n + 1.
class Dma : public SimulatorTest, public testing::WithParamInterface<uint32_t> {
 protected:
  Dma() { open(); }

  void open() {
    const sim::Chip chip{GetParam(), kChip.vtcm_bytes, kChip.hvx_contexts};
    hexane_sim_set_chip(&chip);
    skel.reset();
    skel.emplace(GetParam() == 68 ? "probe.so" : "probe_v75.so");
    for (uint32_t i = 0; i < kSourceBytes; ++i) memory.bytes[i] = i / 128 + 1;
    EXPECT_EQ(memory.map(), 0) << last_error();
    source = skel->call(kMap, {memory.fd, kSourceBytes, 3});
    skel->call(kClean, {source, kSourceBytes, 2});
  }

  uint64_t run(Steps steps) { return skel->call(kRunSteps, {source}, bytes_of(steps)); }

  void expect_refusal(Steps steps, const std::string& reason) {
    EXPECT_EQ(skel->try_call(kRunSteps, {source}, bytes_of(steps)), kGone) << reason;
    EXPECT_THAT(last_error(), HasSubstr(reason));
    open();
  }

  Rpcmem memory{kSourceBytes};
  std::optional<Skel> skel;
  uint64_t source = 0;
};

INSTANTIATE_TEST_SUITE_P(BothDescriptors, Dma, testing::Values(68, 75));

TEST_P(Dma, ThreadsStreamThroughRings) {
  std::ranges::generate(memory.bytes, std::mt19937());
  // The first fills its queue, and goes round the descriptors many times. The last has one large copy.
  for (const auto [bytes, depth, threads] : {std::array<uint64_t, 3>{1024, 64, 1}, {512, 3, 8}, {kSourceBytes, 1, 1}}) {
    std::vector<uint8_t> arrived(kSourceBytes);
    skel->call(kStream, {source, bytes, kSourceBytes / bytes, depth, threads}, {}, arrived);
    EXPECT_TRUE(std::ranges::equal(arrived, memory.bytes)) << bytes;
  }
}

TEST_P(Dma, ACopyArrivesOnlyWhenItIsWaitedFor) {
  EXPECT_EQ(
      run({{kPush, 0, 0}, {kPush, 128, 128}, {kRead, 0}, {kPop}, {kRead, 127}, {kRead, 128}, {kPop}, {kRead, 128}}),
      0xa5'01'a5'02);
}

TEST_P(Dma, QueueingACopyDestroysWhatWasThere) {
  EXPECT_EQ(run({{kPush}, {kPop}, {kRead, 127}, {kPush}, {kRead, 127}, {kPop}}), 0x01'a5);
}

TEST_P(Dma, BypassSeesOnlyWhatWasFlushedBeforeThePush) {
  EXPECT_EQ(run({{kWrite, 5, 9}, {kPush}, {kPop}, {kRead, 5}}), 1);
  EXPECT_EQ(run({{kPush}, {kFlushLine, 5}, {kPop}, {kRead, 5}}), 1);
  EXPECT_EQ(run({{kWrite, 5, 7}, {kFlushLine, 5}, {kPush}, {kPop}, {kRead, 5}}), 7);
}

TEST_P(Dma, EachInstructionCountsAsOnePacket) {
  skel->call(kPollIdle, {1});
  const uint64_t once = skel->packets();
  skel->call(kPollIdle, {101});
  EXPECT_EQ(skel->packets() - once, 400);
}

}  // namespace
}  // namespace hexane::probe
