#include "tests/sim/harness.h"

namespace hexane::probe {
namespace {

class Threads : public SimulatorTest {
 protected:
  // Waiting costs a few packets, and how many depends on the order in which the threads ran.
  void expect_packets(uint64_t at_least) {
    EXPECT_GE(skel.packets(), at_least);
    EXPECT_LT(skel.packets(), at_least + 5000);
  }

  Skel skel;
};

TEST_F(Threads, EveryPacketOfAHardwareLoopIsCounted) {
  const uint64_t seen = skel.call(kLoop, {1});
  const uint64_t total = skel.packets();
  EXPECT_LT(seen, 30);
  EXPECT_LT(total, 200);
  EXPECT_EQ(skel.call(kLoop, {1'000'001}), seen + 2'000'000);
  EXPECT_EQ(skel.packets(), total + 2'000'000);
}

TEST_F(Threads, ParkedWorkersAreCountedInTheCallThatTheyWorkedIn) {
  skel.call(kStartWorkers, {4});
  expect_packets(0);
  for (const uint64_t iterations : {100'000, 1, 300'000}) {
    skel.call(kRunWorkers, {iterations});
    expect_packets(4 * 2 * iterations);
  }
  skel.call(kStopWorkers);
  expect_packets(0);
}

TEST_F(Threads, ExitedThreadsAreCounted) {
  skel.call(kLoopInThread, {500'000});
  expect_packets(1'000'000);
}

TEST_F(Threads, ImportsAreCounted) {
  const Rpcmem memory(1 << 20);
  skel.call(kFill, {0, 1 << 20}, {}, memory.bytes);
  EXPECT_GE(skel.packets(), (1 << 20) / 16);
}

TEST_F(Threads, WorkersWaitForAnHvxContext) {
  const sim::Chip chip{68, 2 << 20, 2};
  hexane_sim_set_chip(&chip);
  Skel small;
  small.call(kStartWorkers, {8});
  EXPECT_LE(small.call(kRunWorkers, {5'000'000}), 2);
  EXPECT_EQ(small.result(1), 2);
  EXPECT_GE(small.packets(), 8 * 2 * 5'000'000);
}

TEST_F(Threads, AnHvxLockMustBeFor128BytesAndEndWithTheCall) {
  EXPECT_NE(skel.call(kLockHvx, {0}), 0);
  EXPECT_EQ(skel.call(kLockHvx, {1}), 0);
  EXPECT_EQ(skel.try_call(kLockHvx, {1, 1}), fastrpc::on_dsp(fastrpc::kFailed));
  EXPECT_THAT(last_error(), HasSubstr("still locked"));
}

TEST_F(Threads, JoiningGivesTheExitStatus) {
  EXPECT_EQ(skel.call(kCreateThread, {100, 8192, 0, 0, 7000}), 0);
  EXPECT_EQ(skel.result(1), 42);
}

TEST_F(Threads, BadAttributesAreRefused) {
  const auto expect_refusal = [&](const std::vector<uint64_t>& words, const std::string& reason) {
    EXPECT_NE(skel.call(kCreateThread, words), 0);
    EXPECT_THAT(last_error(), HasSubstr(reason));
  };
  expect_refusal({0, 8192}, "priority");
  expect_refusal({255, 8192}, "priority");
  expect_refusal({100, 0}, "smaller");
  expect_refusal({100, 8192, 4}, "aligned");
  expect_refusal({100, 8192, 0, 1}, "not zero");
}

}  // namespace
}  // namespace hexane::probe
