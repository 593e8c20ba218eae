// Every kernel, in every skel, against its twin: on random commands and random memory, all bytes must be equal,
// including those that the command should leave alone.
#include <algorithm>
#include <random>

#include "runtime/base/error.h"
#include "runtime/engines/hvx/processor.h"
#include "runtime/soc/architecture.h"
#include "tests/unit/property.h"

namespace hexane::hvx {
namespace {

using namespace wire;

// The memory of one case. Operands are read from the input buffer, and results go to the output buffer.
class Scene {
 public:
  Address read(uint64_t bytes) {
    const Address address{kInput, static_cast<uint32_t>(input.size())};
    input.resize(input.size() + ceil_div(bytes, kVectorBytes) * kVectorBytes);
    std::generate(input.begin() + address.offset, input.end(), std::ref(random_));
    return address;
  }

  Planes read(uint32_t planes, uint32_t vectors) {
    const uint32_t pitch = vectors + pick(0, 2);
    return {read(((planes - 1) * pitch + vectors) * kVectorBytes), pitch};
  }

  Planes write(uint32_t planes, uint32_t vectors, uint32_t slack = pick(0, 2)) {
    output_bytes = (planes * (vectors + slack) + 2) * kVectorBytes;
    return {{kOutput, kVectorBytes}, vectors + slack};
  }

  template <typename T>
  T& at(Address address, size_t offset = 0) {
    return *reinterpret_cast<T*>(&input[address.offset + offset]);
  }

  // Mostly one that brings sums of about `typical` into range, since a saturated output would hide a wrong sum.
  Scale scale(uint32_t typical) {
    if (random_() % 16 == 0) return {static_cast<uint32_t>(random_())};
    const int shift = static_cast<int>(std::bit_width(typical) + random_() % 3) - 8;
    const int boost = std::max(-shift, random_() % 8 == 0 ? 2 : 0);
    return Scale::from(16384 + random_() % 16384, shift + boost, boost);
  }

  int32_t bias(uint32_t typical) { return static_cast<int32_t>(random_() % (2 * typical) - typical); }

  std::vector<uint8_t> input;
  uint32_t output_bytes = 0;

 private:
  std::mt19937 random_{pick(0, 1'000'000)};
};

Output any_range() {
  const bool clamps = pick(0, 3) == 0;
  return {static_cast<uint8_t>(pick(0, 255)), static_cast<uint8_t>(clamps ? pick(0, 100) : 0),
          static_cast<uint8_t>(clamps ? pick(150, 255) : 255)};
}

uint32_t typical_sum(uint32_t depth) { return static_cast<uint32_t>(20'000 * std::sqrt(depth)); }

Axis any_axis(uint32_t largest) {
  Axis axis{.input = pick(1, largest),
            .output = 0,
            .kernel = pick(1, 4),
            .stride = pick(1, 5),
            .dilation = pick(1, 3),
            .pad = pick(0, 4)};
  if (pick(0, 2) == 0) axis.stride = 1;
  axis.output = pick(0, 1) == 0 ? ceil_div(axis.input, axis.stride) : pick(1, axis.input / axis.stride + 3);
  return axis;
}

Patches any(Patches command, Scene& scene) {
  command.planes = pick(1, 9);
  command.batch = pick(1, 3);
  command.y = any_axis(9);
  command.x = any_axis(pick(0, 1) == 0 ? 12 : 150);
  const uint32_t total = ceil_div(command.batch * command.y.output * command.x.output, kLanes);
  command.first_vector = pick(0, 1) == 0 ? 0 : pick(0, total - 1);
  command.vectors = pick(0, 1) == 0 ? total - command.first_vector : pick(1, total - command.first_vector);
  command.fill = pick(0, 255);
  command.input = scene.read(command.planes, ceil_div(command.batch * command.y.input * command.x.input, kLanes));
  command.output = scene.write(command.planes * command.y.kernel * command.x.kernel, command.vectors);
  return command;
}

Gemm any(Gemm command, Scene& scene) {
  command.vectors = pick(1, 10);
  command.depth = pick(0, 1) == 0 ? pick(1, 3) : pick(1, 40);
  command.groups = pick(1, 3);
  command.group_planes = pick(1, 5);
  command.range = any_range();
  const uint32_t planes = command.groups * command.group_planes;
  command.filters = scene.read(planes * command.filter_bytes());
  for (uint32_t i = 0; i < planes * kPlaneChannels; ++i) {
    auto& filter = scene.at<Gemm::Filter>(command.filters, i / kPlaneChannels * command.filter_bytes());
    filter.bias[i % kPlaneChannels] = scene.bias(typical_sum(command.depth));
    filter.scale[i % kPlaneChannels] = scene.scale(typical_sum(command.depth));
  }
  command.input = scene.read(command.groups * command.depth, command.vectors);
  command.output = scene.write(planes, command.vectors);
  return command;
}

Gemv any(Gemv command, Scene& scene) {
  command.pixels = pick(0, 1) == 0 ? 1 : pick(1, kLanes);
  command.depth = pick(1, 20);
  command.planes = pick(1, 100);
  command.range = any_range();
  command.input = scene.read(command.depth, 1);
  command.filters = scene.read(command.blocks() * command.filter_bytes());
  for (uint32_t i = 0; i < command.blocks() * kVectorBytes; ++i) {
    auto& filter = scene.at<Gemv::Filter>(command.filters, i / kVectorBytes * command.filter_bytes());
    filter.bias[i / kLanes % kPlaneChannels][i % kLanes] = scene.bias(typical_sum(command.depth));
    filter.scale[i / kLanes % kPlaneChannels][i % kLanes] = scene.scale(typical_sum(command.depth));
  }
  command.output = scene.write(command.planes, 1);
  return command;
}

Add any(Add command, Scene& scene) {
  command.vectors = pick(1, 20);
  command.shift = pick(0, Add::kMaxShift);
  command.range = any_range();
  for (Add::Term& term : command.terms) {
    term.start = scene.read(command.vectors * kVectorBytes);
    term.zero_point = pick(0, 255);
    term.weight = static_cast<int16_t>(pick(0, pick(0, 7) == 0 ? UINT16_MAX : 1 << command.shift));
  }
  command.output = scene.write(1, command.vectors).start;
  return command;
}

Pool any(Pool command, Scene& scene) {
  command.planes = pick(1, 5);
  command.taps = pick(1, 12);
  command.vectors = pick(1, 9);
  command.reduction = pick(kMax, kMean);
  command.bias = -static_cast<int32_t>(command.taps * pick(100, 150));
  command.range = any_range();
  command.scales = scene.read(command.vectors * kVectorBytes);
  for (uint32_t i = 0; i < command.vectors * kLanes; ++i)
    scene.at<Scale>(command.scales, i * sizeof(Scale)) = scene.scale(command.taps * 40);
  command.input = scene.read(command.planes * command.taps, command.vectors);
  command.output = scene.write(command.planes, command.vectors);
  return command;
}

GlobalPool any(GlobalPool command, Scene& scene) {
  command.planes = pick(1, 6);
  command.batch = pick(0, 1) == 0 ? 1 : pick(1, 40);
  command.pixels = pick(1, 100);
  command.reduction = pick(kMax, kMean);
  command.bias = -static_cast<int32_t>(command.pixels * 127);
  command.scale = scene.scale(command.pixels * 20);
  command.range = any_range();
  command.input = scene.read(command.planes, ceil_div(command.batch * command.pixels, kLanes));
  command.output = scene.write(command.planes, ceil_div(command.batch, kLanes));
  return command;
}

Relayout any(Relayout command, Scene& scene) {
  command.from = {pick(1, 5), pick(1, 9), pick(1, 20)};
  command.to = {command.from.inner, command.from.outer, command.from.channels};
  command.input = scene.read(command.from.bytes());
  command.output = scene.write(command.to.planes(), command.to.vectors(), 0).start;
  return command;
}

std::vector<uint8_t> run(Processor& processor, const Command& command, const Scene& scene) {
  const Program program{.commands = {&command, 1},
                        .input_bytes = static_cast<uint32_t>(scene.input.size()),
                        .output_bytes = scene.output_bytes};
  const Processor::Buffers buffers = processor.prepare(program);
  std::ranges::copy(scene.input, buffers.input.begin());
  std::ranges::fill(buffers.output, 0xa5);
  processor.run(program, false);
  return {buffers.output.begin(), buffers.output.end()};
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

  check_property(120, [&] {
    Scene scene;
    const Command command = Command::from(any(TypeParam{}, scene));
    const std::vector<uint8_t> expected = run(*twin, command, scene);
    for (const auto& processor : processors) {
      const std::vector<uint8_t> actual = run(*processor, command, scene);
      RC_ASSERT(std::ranges::mismatch(actual, expected).in1 - actual.begin() == std::ssize(expected));
    }
  });
}

// A fault would kill the simulated DSP and fail with another message; the sanitizers watch the twin.
TYPED_TEST(Kernel, RefusesOrSafelyRunsADamagedCommand) {
  const std::unique_ptr<Processor> dsp = simulated(68, 2);
  const std::unique_ptr<Processor> twin = make_host_processor(1);
  int refusals = 0;
  check_property(300, [&] {
    Scene scene;
    Command command = Command::from(any(TypeParam{}, scene));
    uint32_t& field = command.fields[pick(0, sizeof(TypeParam) / sizeof(uint32_t) - 1)];
    field = std::array{0U, field + 1, field * 2, field + kVectorBytes, 1U << pick(16, 31), UINT32_MAX}[pick(0, 5)];

    const auto accepts = [&](Processor& processor) {
      try {
        run(processor, command, scene);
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
  EXPECT_GT(refusals, 100);
}

TEST(Program, RefusesAnUnknownOpcode) {
  const Command command{999, {}};
  const Program program{.commands = {&command, 1}};
  const std::unique_ptr<Processor> dsp = simulated(68, 1);
  dsp->prepare(program);
  EXPECT_THROW(dsp->run(program, false), Error);
}

}  // namespace
}  // namespace hexane::hvx
