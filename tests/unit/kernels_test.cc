// Every kernel, in every skel, against its twin: on random commands and random memory, all bytes must be equal,
// including those that the command should leave alone.
#include <algorithm>

#include "device/engines/hvx/random_recurrences.h"
#include "device/engines/hvx/random_steps.h"
#include "device/engines/hvx/support.h"
#include "dsp/twin/accumulate.h"
#include "dsp/twin/block_gemm.h"
#include "dsp/twin/dots.h"
#include "runtime/base/error.h"
#include "runtime/engines/hvx/processor.h"
#include "runtime/soc/architecture.h"
#include "tests/unit/property.h"

namespace hexane::hvx {
namespace {

using namespace wire;
using device::run_in;

// The commands' own draws follow from the case.
Scene new_scene() {
  draws().seed(pick(0, UINT32_MAX));
  return {};
}

std::unique_ptr<Processor> simulated(int arch, int threads) {
  return make_dsp_processor({Device::Kind::kSim, {.name = "test", .arch = arch}, threads});
}

template <typename Kind>
class Kernel : public testing::Test {};

template <typename... Kind>
testing::Types<Kind...> as_test_types(KindList<Kind...>);
TYPED_TEST_SUITE(Kernel, decltype(as_test_types(Kinds{})));

TYPED_TEST(Kernel, EqualsItsTwinOnEveryArchitectureAndThreadCount) {
  std::vector<std::unique_ptr<Processor>> processors;
  for (const Architecture& architecture : architectures()) {
    const int threads = std::array{1, 4, 2, 3, 6, 8}[processors.size() % 6];
    processors.push_back(simulated(architecture.version, threads));
  }
  processors.push_back(make_host_processor(3));
  const std::unique_ptr<Processor> twin = make_host_processor(1);

  check_property(80, [&] {
    Scene scene = new_scene();
    const Command command = Command::from(any(TypeParam{}, scene));
    const std::vector<uint8_t> expected = run_in(*twin, command, scene);
    for (const auto& processor : processors) {
      const std::vector<uint8_t> actual = run_in(*processor, command, scene);
      RC_ASSERT(std::ranges::mismatch(actual, expected).in1 - actual.begin() == std::ssize(expected));
    }
  });
}

// A fault would kill the simulated DSP and fail with another message; the sanitizers watch the twin.
TYPED_TEST(Kernel, RefusesOrSafelyRunsADamagedCommand) {
  const std::unique_ptr<Processor> dsp = simulated(68, 2);
  const std::unique_ptr<Processor> twin = make_host_processor(1);
  int refusals = 0;
  check_property(200, [&] {
    Scene scene = new_scene();
    Command command = Command::from(any(TypeParam{}, scene));
    uint32_t& field = reinterpret_cast<uint32_t*>(command.fields)[pick(0, sizeof(TypeParam) / sizeof(uint32_t) - 1)];
    field = std::array{0U, field + 1, field * 2, field + kVectorBytes, 1U << pick(16, 31), UINT32_MAX}[pick(0, 5)];

    // A loop that does not move may go round millions of times, which is safe but takes minutes.
    if constexpr (requires { TypeParam::loops; }) {
      const uint64_t steps = reinterpret_cast<const TypeParam*>(command.fields)->loops.steps();
      RC_PRE(steps < 4096 || steps > Loops::kMaxSteps);
    }

    const auto accepts = [&](Processor& processor) {
      try {
        run_in(processor, command, scene);
        return true;
      } catch (const Error& error) {
        RC_ASSERT(std::string(error.what()).find("outside its buffers") != std::string::npos);
        return false;
      }
    };
    const bool accepted = accepts(*dsp);
    RC_ASSERT(accepted == accepts(*twin));
    refusals += !accepted;
  });
  EXPECT_GT(refusals, 20);  // Or the damage would be too mild to test the checks.
}

TEST(Twin, EverySimdLoopEqualsThePortableOne) {
  check_property(50, [] {
    Scene scene = new_scene();
    const uint32_t depth = pick(1, 50);
    const Planes pixels = scene.read(depth, 1);
    const Address weights = scene.read(depth * Gemm::kStepBytes);
    const auto sums = [&](kernels::Accumulate accumulate) {
      return accumulate(&scene.at<uint8_t>(pixels.start), pixels.pitch * kVectorBytes, &scene.at<int8_t>(weights),
                        depth);
    };
    for (const kernels::Accumulate other : kernels::accumulators())
      RC_ASSERT(sums(other) == sums(kernels::accumulators()[0]));
  });
}

TEST(Twin, EverySimdLoopOfTheDecoderEqualsThePortableOne) {
  check_property(50, [] {
    Scene scene = new_scene();
    const BlockGemm product = any(BlockGemm{}, scene);
    const Address words = scene.read(product.matrix.blocks * kVectorBytes + product.input.pitch());
    const auto results = [&](kernels::TileLoop loop) {
      const auto* numbers = &scene.at<int32_t>(words);
      std::array<kernels::LanePair, 2> totals{};
      loop(product, &scene.at<uint8_t>(product.matrix.start), &scene.at<int8_t>(words), numbers, totals);
      return totals;
    };
    for (const kernels::TileLoop other : kernels::tile_loops())
      RC_ASSERT(results(other) == results(kernels::tile_loops()[0]));
  });
}

TEST(Twin, EverySimdDotProductEqualsThePortableOne) {
  check_property(50, [] {
    Scene scene = new_scene();
    const Address start = scene.read((kLanes + 1) * kVectorBytes);
    const uint32_t count = pick(1, kLanes / 2);
    const auto results = [&](const kernels::DotLoops& loops) {
      const auto* const vectors = &scene.at<uint8_t>(start, kVectorBytes);
      const auto* const numbers = &scene.at<int32_t>(start);
      std::vector<int32_t> sums(7 * kLanes, 1);
      loops.halves(vectors, numbers, sums.data(), &sums[kLanes]);
      loops.bytes(vectors, numbers, count, &sums[2 * kLanes]);
      loops.two_bits(vectors, numbers, count, &sums[3 * kLanes]);
      return sums;
    };
    for (const kernels::DotLoops& other : kernels::dot_loops())
      RC_ASSERT(results(other) == results(kernels::dot_loops()[0]));
  });
}

TEST(Program, RefusesAStepBeyondItsCache) {
  const std::unique_ptr<Processor> dsp = simulated(68, 1);
  check_property(10, [&] {
    Scene scene = new_scene();
    const Attention attend = any(Attention{}, scene);
    scene.step.position = std::array{attend.heads.capacity - scene.step.tokens + 1, UINT32_MAX}[pick(0, 1)];
    RC_ASSERT_THROWS_AS(run_in(*dsp, Command::from(attend), scene), Error);
  });
}

TEST(Program, RefusesAnUnknownOpcodeAndEmptiesItsSlot) {
  const Command command{999, {}};
  for (const auto& processor : {simulated(68, 1), make_host_processor(1)}) {
    processor->load(0, {});
    EXPECT_THROW(processor->load(0, {.commands = {&command, 1}}), Error);
    EXPECT_ANY_THROW(processor->run(0, {}));
  }
}

TEST(Program, RefusesAStepBeyondTheBoundsThatItWasLoadedWith) {
  for (const auto& processor : {simulated(68, 1), make_host_processor(1)}) {
    processor->load(3, {.commands = {}, .bounds = {.largest = {28, 4, 2}}});
    for (const Step step : {Step{28, 4, 2}, Step{31, 1, 1}, Step{0, 1, 0}}) EXPECT_NO_THROW(processor->run(3, {step}));
    for (const Step step :
         {Step{29, 4, 2}, Step{0, 5, 1}, Step{0, 4, 3}, Step{0, 1, 2}, Step{UINT32_MAX, 2, 1}, Step{}})
      EXPECT_THROW(processor->run(3, {step}), Error);
  }
}

TEST(Program, RunsTheDspsOwnCopyOfItsCommands) {
  Command command = Command::from(Copy{{kInput, 0}, {kOutput, 0}, kVectorBytes, 0, {}});
  const std::unique_ptr<Processor> dsp = simulated(68, 1);
  dsp->load(0, {{&command, 1}, {.bytes = {0, kVectorBytes, kVectorBytes}}});
  command = Command::from(Copy{{kInput, 0}, {kOutput, 1 << 29}, kVectorBytes, 0, {}});
  const Processor::Buffers buffers = dsp->prepare(0, {});
  std::ranges::fill(buffers.input, 7);
  dsp->run(0, {});
  EXPECT_EQ(std::ranges::count(buffers.output, 7), kVectorBytes);
}

// What lets a program be checked only once. The output buffer is about as large as the command needs.
TYPED_TEST(Kernel, FitsEveryCallThatItsBoundsAdmit) {
  int admitted = 0;
  check_property(100, [&] {
    Scene scene = new_scene();
    const Command command = Command::from(any(TypeParam{}, scene));
    Bounds bounds{.logit_row_bytes = pick(0, 8) * kVectorBytes, .largest = scene.step};
    bounds.bytes[kVtcm] = scene.vtcm_bytes;
    bounds.bytes[kInput] = scene.input.size();
    bounds.bytes[kOutput] =
        scene.output_bytes - std::min(scene.output_bytes, bounds.logit_row_bytes * pick(0, scene.step.logits));
    bounds.frames[0] = scene.frame.shape;
    if (bounds.first_misfit(&command, 1) == 0) return;

    const uint32_t tokens = pick(0, scene.step.tokens);
    wire::Memory memory{.step = {pick(0, scene.step.position + scene.step.tokens), tokens, pick(0, tokens)}};
    memory.frames[0] = scene.frame;
    for (const Buffer buffer : {kVtcm, kInput, kOutput})
      memory.regions[buffer].size = bounds.bytes_of(buffer, memory.step.logits);
    if (!bounds.admit(memory)) return;
    ++admitted;
    RC_ASSERT(command.fits(memory));
    if (memory.regions[kOutput].size == 0) return;
    memory.regions[kOutput].size -= 1;
    RC_ASSERT(!bounds.admit(memory));
  });
  EXPECT_GT(admitted, 3);
}

}  // namespace
}  // namespace hexane::hvx
