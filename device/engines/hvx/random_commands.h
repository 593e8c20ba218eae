// For each kind of command, `any` makes a random one that fits a Scene.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "dsp/wire/program.h"

namespace hexane::wire {

inline std::mt19937& draws() {
  thread_local std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same cases every time
  return random;
}

// From `low` to `high`, both included.
inline uint32_t draw(uint32_t low, uint32_t high) { return low + draws()() % (uint64_t{high} - low + 1); }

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
    const uint32_t pitch = vectors + draw(0, 2);
    return {read(((planes - 1) * pitch + vectors) * kVectorBytes), pitch};
  }

  Planes write(uint32_t planes, uint32_t vectors, uint32_t slack = draw(0, 2)) {
    const Address address{kOutput, output_bytes + kVectorBytes};
    output_bytes += (planes * (vectors + slack) + 2) * kVectorBytes;
    return {address, vectors + slack};
  }

  Operand operand(uint32_t lines, uint32_t vectors, bool wide = draw(0, 1) == 0) {
    const Planes planes = read(lines * (wide ? 2 : 1), vectors);
    return in_lines(planes, wide ? lines : 0);
  }

  Operand result(uint32_t lines, uint32_t vectors, bool wide = draw(0, 1) == 0) {
    const Planes planes = write(lines * (wide ? 2 : 1), vectors);
    return in_lines(planes, wide ? lines : 0);
  }

  // Likewise, for sums of about 2^bits and this output.
  Factor factor(int bits, const Operand& output) {
    if (random_() % 16 == 0) return std::bit_cast<Factor>(uint64_t{random_()} << 32 | random_());
    const int shift = bits + static_cast<int>(random_() % 3) - 8 * static_cast<int>(output.byte_planes());
    return {static_cast<int32_t>(random_() >> 2 | 1 << 30), static_cast<uint16_t>(std::max(shift, 0)),
            static_cast<uint16_t>(std::max(-shift, 0))};
  }

  // The same, where a factor is a mantissa alone.
  int32_t mantissa(int bits, const Operand& output) {
    const int shift = std::max(bits + static_cast<int>(random_() % 3) - 8 * static_cast<int>(output.byte_planes()), 0);
    return static_cast<int32_t>(random_() % 16 == 0 ? random_() : (random_() >> 2 | 1 << 30) >> shift);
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
  uint32_t vtcm_bytes = 0;  // for scratch whose bytes depend on the threads
  Step step = {};
  Memory::Frame frame;                   // the first, with no data: it is the last `size` bytes of the input
  std::vector<uint8_t> start_of_output;  // what a command that works in place finds there

 private:
  static Operand in_lines(Planes planes, uint32_t high_lines) {
    const uint32_t pitch = planes.pitch * kVectorBytes;
    return {planes.start, pitch, high_lines * pitch, static_cast<uint16_t>(draw(64, 192) * (high_lines > 0 ? 257 : 1))};
  }

  std::mt19937 random_{draw(0, 1'000'000)};
};

inline Output any_range() {
  const bool clamps = draw(0, 3) == 0;
  return {static_cast<uint8_t>(draw(0, 255)), static_cast<uint8_t>(clamps ? draw(0, 100) : 0),
          static_cast<uint8_t>(clamps ? draw(150, 255) : 255)};
}

inline uint32_t typical_sum(uint32_t depth) { return static_cast<uint32_t>(20'000 * std::sqrt(depth)); }

inline Axis any_axis(uint32_t largest) {
  Axis axis{.input = draw(1, largest),
            .output = 0,
            .kernel = draw(1, 4),
            .stride = draw(1, 5),
            .dilation = draw(1, 3),
            .pad = draw(0, 4)};
  if (draw(0, 2) == 0) axis.stride = 1;
  axis.output = draw(0, 1) == 0 ? ceil_div(axis.input, axis.stride) : draw(1, axis.input / axis.stride + 3);
  return axis;
}

// With a depth that suits it.
inline Tail any_tail(uint32_t& depth) {
  if (draw(0, 1) == 0) return {};
  depth = ceil_div(depth, Tail::kSteps) * Tail::kSteps;
  return {draw(1, Tail::kMaxPixels)};
}

inline Im2col any(Im2col command, Scene& scene) {
  command.planes = draw(1, 9);
  command.batch = draw(1, 3);
  command.y = any_axis(9);
  command.x = any_axis(draw(0, 1) == 0 ? 12 : 150);
  if (const uint32_t kind = draw(0, 4); kind < 2) {
    command.y.stride = command.x.stride = 1;
    command.x.output = command.x.input;
    if (kind == 0) command.y.output = command.y.input;
  } else if (kind == 2) {
    command.x = {command.x.input, command.x.input / 2 + draw(1, 70), draw(1, 7), 2, 1, command.x.pad};
  }
  const uint32_t total = ceil_div(command.batch * command.y.output * command.x.output, kLanes);
  command.first_vector = draw(0, 1) == 0 ? 0 : draw(0, total - 1);
  command.vectors = draw(0, 1) == 0 ? total - command.first_vector : draw(1, total - command.first_vector);
  command.fill = draw(0, 255);
  command.input = scene.read(command.planes, ceil_div(command.batch * command.y.input * command.x.input, kLanes));
  command.output = scene.write(command.planes * command.y.kernel * command.x.kernel, command.vectors);
  return command;
}

inline Gemm any(Gemm command, Scene& scene) {
  command.vectors = draw(1, 10);
  command.depth = draw(0, 1) == 0 ? draw(1, 3) : draw(1, 40);
  command.tail = any_tail(command.depth);
  command.groups = draw(1, 3);
  command.group_planes = draw(1, 5);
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

inline Gemv any(Gemv command, Scene& scene) {
  command.pixels = draw(0, 1) == 0 ? 1 : draw(1, kLanes);
  command.depth = draw(1, 20);
  command.planes = draw(1, 100);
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

inline Depthwise any(Depthwise command, Scene& scene) {
  command.planes = draw(1, 4);
  command.height = draw(1, 20);
  command.width = draw(1, draw(0, 1) == 0 ? 16 : 70);
  command.dilation = draw(1, draw(0, 3) == 0 ? Depthwise::kMaxDilation : 2);
  command.by_rows = command.is_small() && draw(0, 3) > 0;
  command.fill = draw(0, 255);
  command.range = any_range();
  command.filters = scene.read(command.planes * sizeof(Depthwise::Filter));
  for (uint32_t i = 0; i < command.planes * kPlaneChannels; ++i) {
    auto& filter = scene.at<Depthwise::Filter>(command.filters, i / kPlaneChannels * sizeof(Depthwise::Filter));
    filter.bias[i % kPlaneChannels] = scene.bias(typical_sum(Depthwise::kSize));
    filter.scale[i % kPlaneChannels] = scene.scale(typical_sum(Depthwise::kSize));
  }
  command.input = scene.read(command.planes, command.vectors());
  command.output = scene.write(command.planes, command.vectors());
  return command;
}

inline Add any(Add command, Scene& scene) {
  command.vectors = draw(1, 20);
  command.shift = draw(0, Add::kMaxShift);
  command.range = any_range();
  for (Add::Term& term : command.terms) {
    term.start = scene.read(command.vectors * kVectorBytes);
    term.zero_point = draw(0, 255);
    term.weight = static_cast<int16_t>(draw(0, draw(0, 7) == 0 ? UINT16_MAX : 1 << command.shift));
  }
  command.output = scene.write(1, command.vectors).start;
  return command;
}

inline Pool any(Pool command, Scene& scene) {
  command.planes = draw(1, 5);
  command.taps = draw(1, 12);
  command.vectors = draw(1, 9);
  command.reduction = draw(kMax, kMean);
  command.bias = -static_cast<int32_t>(command.taps * draw(100, 150));
  command.range = any_range();
  command.scales = scene.read(command.vectors * kVectorBytes);
  for (uint32_t i = 0; i < command.vectors * kLanes; ++i)
    scene.at<Scale>(command.scales, i * sizeof(Scale)) = scene.scale(command.taps * 40);
  command.input = scene.read(command.planes * command.taps, command.vectors);
  command.output = scene.write(command.planes, command.vectors);
  return command;
}

inline GlobalPool any(GlobalPool command, Scene& scene) {
  command.planes = draw(1, 6);
  command.batch = draw(0, 1) == 0 ? 1 : draw(1, 40);
  command.pixels = draw(1, 100);
  command.reduction = draw(kMax, kMean);
  command.bias = -static_cast<int32_t>(command.pixels * 127);
  command.scale = scene.scale(command.pixels * 20);
  command.range = any_range();
  command.input = scene.read(command.planes, ceil_div(command.batch * command.pixels, kLanes));
  command.output = scene.write(command.planes, ceil_div(command.batch, kLanes));
  return command;
}

// Lays loops around a body that reads and writes these many bytes. No two steps write the same byte.
inline void add_loops(auto& command, Scene& scene, uint32_t read, uint32_t written) {
  for (uint32_t count = draw(0, 3); Loop& level : std::span(command.loops.levels).first(count)) {
    level = {draw(1, 3), draw(0, 200), written + draw(0, 1) * draw(0, 130)};
    read += (level.count - 1) * level.from;
    written += (level.count - 1) * level.to;
  }
  const uint32_t from = draw(0, kVectorBytes);
  const uint32_t to = draw(0, kVectorBytes);
  command.input = scene.read(from + read);
  command.output = scene.write(1, ceil_div(to + written, kVectorBytes)).start;
  command.input.offset += from;
  command.output.offset += to;
}

inline uint32_t any_length() { return std::array{draw(1, 5), draw(1, 70), draw(126, 130), draw(1, 300)}[draw(0, 3)]; }

inline int32_t any_floor(const Operand& output) { return draw(0, 2) == 0 ? output.zero_point : 0; }

inline Copy any(Copy command, Scene& scene) {
  command.bytes = any_length() * draw(1, 2);
  command.fills = draw(0, 3) == 0;
  add_loops(command, scene, command.fills != 0 ? 1 : command.bytes, command.bytes);
  return command;
}

inline Transpose any(Transpose command, Scene& scene) {
  command.rows = any_length();
  command.columns = any_length();
  command.input_pitch = draw(0, 400);
  command.output_pitch = command.rows + draw(0, 1) * draw(0, 9);
  if (draw(0, 3) == 0) {  // some tiles are whole, and aligned
    command.rows += kVectorBytes;
    command.columns += kVectorBytes;
    const Planes input = scene.read(command.rows, ceil_div(command.columns, kVectorBytes));
    const Planes output = scene.write(command.columns, ceil_div(command.rows, kVectorBytes));
    return {input.start,
            output.start,
            command.rows,
            command.columns,
            input.pitch * kVectorBytes,
            output.pitch * kVectorBytes,
            {}};
  }
  add_loops(command, scene, (command.rows - 1) * command.input_pitch + command.columns,
            (command.columns - 1) * command.output_pitch + command.rows);
  return command;
}

// No two pieces write the same byte.
inline Permute any(Permute command, Scene& scene) {
  constexpr uint32_t kParts = 4;  // of a vector
  command.controls = kParts * draw(1, 3);
  command.reverses = draw(0, 1);
  command.input_vectors = draw(1, 5);
  command.output_vectors = draw(1, 5);
  command.pieces = draw(1, kParts * command.output_vectors);
  command.table = scene.read(command.controls * kVectorBytes + command.pieces * sizeof(Permute::Piece));
  for (uint32_t i = 0; i < command.controls * kVectorBytes; ++i) {
    if (i % kParts != i / kVectorBytes % kParts) scene.at<uint8_t>(command.table, i) &= ~Permute::kWritten;
  }
  for (uint32_t i = 0; i < command.pieces; ++i) {
    scene.at<Permute::Piece>(command.table, command.controls * kVectorBytes + i * sizeof(Permute::Piece)) = {
        draw(0, command.input_vectors), i / kParts, draw(0, command.controls / kParts - 1) * kParts + i % kParts};
  }
  uint32_t read = command.input_vectors;
  uint32_t written = command.output_vectors;
  for (uint32_t count = draw(0, 3); Loop& level : std::span(command.loops.levels).first(count)) {
    level = {draw(1, &level == command.loops.levels ? 12 : 3), draw(0, 3) * kVectorBytes, written * kVectorBytes};
    read += (level.count - 1) * level.from / kVectorBytes;
    written *= level.count;
  }
  command.input = scene.read(read * kVectorBytes);
  command.output = scene.write(1, written).start;
  return command;
}

inline Zip any(Zip command, Scene& scene) {
  command = {.input = {}, .output = {}, .rows = draw(1, 13), .vectors = draw(1, 13), .unzips = draw(0, 1)};
  command.input = command.unzips != 0 ? scene.read(command.planes(), command.vectors)
                                      : scene.read(command.rows, command.row_vectors());
  command.output = command.unzips != 0 ? scene.write(command.rows, command.row_vectors())
                                       : scene.write(command.planes(), command.vectors);
  return command;
}

inline Lookup any(Lookup command, Scene& scene) {
  command.input_lines = draw(1, 9);
  command.lines = draw(1, 12);
  command.vectors = draw(1, 4);
  command.input = scene.operand(command.input_lines, command.vectors);
  command.output = scene.result(command.lines, command.vectors, command.input.high != 0);
  command.indices = scene.read(command.lines * sizeof(int32_t));
  for (uint32_t i = 0; i < command.lines; ++i) scene.at<int32_t>(command.indices, i * sizeof(int32_t)) %= 11;
  return command;
}

inline WideGemm any(WideGemm command, Scene& scene) {
  command.vectors = draw(1, 9);
  command.depth = draw(0, 1) == 0 ? draw(1, 3) : draw(1, 20);
  command.tail = any_tail(command.depth);
  command.groups = draw(1, 2);
  command.group_planes = draw(1, 3);
  command.weight_byte_planes = draw(1, 2);
  const uint32_t planes = command.groups * command.group_planes;
  command.input = scene.operand(command.groups * command.depth, command.vectors);
  command.output = scene.result(planes, command.vectors);
  command.floor = any_floor(command.output);
  command.first_product = command.products() == 4 ? draw(0, 1) : 0;
  command.filters = scene.read(planes * command.filter_bytes());
  const int bits =
      std::bit_width(typical_sum(command.depth)) + 8 * (command.input.byte_planes() + command.weight_byte_planes - 2);
  bool is_quick = false;
  for (uint32_t i = 0; i < planes * kPlaneChannels; ++i) {
    auto& filter = scene.at<WideGemm::Filter>(command.filters, i / kPlaneChannels * command.filter_bytes());
    if (i % kPlaneChannels == 0) is_quick = draw(0, 2) > 0;
    const int kept = is_quick ? bits - WideGemm::quick_drop(command.input.byte_planes(), command.weight_byte_planes)
                              : static_cast<int>(draw(12, 28));
    filter.bias[i % kPlaneChannels] = scene.bias(1 << kept);
    filter.drop[i % kPlaneChannels] = bits - kept;
    filter.factor[i % kPlaneChannels] =
        is_quick ? Factor{scene.mantissa(kept, command.output), 0, 0} : scene.factor(kept, command.output);
  }
  return command;
}

inline WideGemv any(WideGemv command, Scene& scene) {
  command.pixels = draw(0, 1) == 0 ? 1 : draw(1, kLanes);
  command.depth = draw(1, 20);
  command.planes = draw(1, 100);
  command.weight_byte_planes = draw(1, 2);
  command.input = scene.operand(command.depth, 1);
  command.output = scene.result(command.planes, 1);
  command.floor = any_floor(command.output);
  command.filters = scene.read(command.blocks() * command.filter_bytes());
  const int bits =
      std::bit_width(typical_sum(command.depth)) + 8 * (command.input.byte_planes() + command.weight_byte_planes - 2);
  for (uint32_t i = 0; i < command.blocks() * kVectorBytes; ++i) {
    auto& filter = scene.at<WideGemv::Filter>(command.filters, i / kVectorBytes * command.filter_bytes());
    const int kept = draw(17, 28);
    filter.bias[i / kLanes % kPlaneChannels][i % kLanes] = scene.bias(1 << kept);
    if (draw(0, 15) > 0) filter.drop[i / kLanes % kPlaneChannels][i % kLanes] = bits - kept;
    filter.mantissa[i / kLanes % kPlaneChannels][i % kLanes] = scene.mantissa(kept, command.output);
  }
  return command;
}

inline WideDepthwise any(WideDepthwise command, Scene& scene) {
  command.planes = draw(1, 4);
  command.vectors = draw(1, 10);
  command.rows = draw(1, 7);
  command.columns = draw(1, 5);
  command.phases = draw(1, command.rows);
  command.row_pixels = draw(1, 70);
  command.boost = draw(0, 1) * draw(0, 3);
  command.input = scene.operand(command.planes * command.plane_lines(), command.vectors + command.halo());
  command.output = scene.result(command.planes, command.vectors);
  command.floor = any_floor(command.output);
  command.filters = scene.read(command.planes * command.filter_bytes());
  const int bits = command.input.high != 0 ? 30 : std::bit_width(typical_sum(command.taps())) + command.boost;
  for (uint32_t i = 0; i < command.planes * kPlaneChannels; ++i) {
    auto& filter = scene.at<WideDepthwise::Filter>(command.filters, i / kPlaneChannels * command.filter_bytes());
    filter.bias[i % kPlaneChannels] = scene.bias(1 << (bits - command.boost));
    filter.mantissa[i % kPlaneChannels] = scene.mantissa(bits, command.output);
  }
  return command;
}

inline Pack any(Pack command, Scene& scene) {
  command.groups = draw(1, 3);
  command.outputs = draw(1, 10);
  command.length = any_length();
  command.other_zero_point = draw(0, UINT16_MAX);
  command.drop = static_cast<int32_t>(draw(0, 30)) - 15;
  command.input = scene.operand(command.groups * command.outputs, ceil_div(command.length, kVectorBytes));
  command.factor = scene.factor(20, command.input);
  command.output =
      scene.write(1, command.groups * command.group_planes() * command.filter_bytes() / kVectorBytes).start;
  return command;
}

inline Lut any(Lut command, Scene& scene) {
  command.lines = draw(1, 4);
  command.vectors = draw(1, 5);
  command.input = scene.operand(command.lines, command.vectors);
  command.output = scene.result(command.lines, command.vectors);
  command.segments = scene.read(sizeof(Lut::Segments));
  if (command.input.high != 0 && draw(0, 2) > 0) {
    command.origin = draw(0, UINT16_MAX);
    command.zoom = draw(0, Lut::kMaxZoom);
  }
  return command;
}

inline Spline any(Spline command, Scene& scene) {
  command.lines = draw(1, 4);
  command.vectors = draw(1, 5);
  command.input = scene.operand(command.lines, command.vectors, true);
  command.output = scene.result(command.lines, command.vectors);
  command.table = scene.read(sizeof(Spline::Table));
  command.low = draw(0, 30'000);
  command.high = draw(command.low, UINT16_MAX);
  command.slope = draw(0, UINT16_MAX);
  command.slope_shift = draw(0, 3) == 0 ? draw(0, Spline::kMaxSlopeShift) : Spline::kMaxSlopeShift;
  command.bits = draw(Spline::kFewestBits, Spline::kMostBits);
  command.zoom = static_cast<int8_t>(draw(0, draw(0, 1) == 0 ? 3 : UINT8_MAX));
  command.stretch = static_cast<int8_t>(draw(0, draw(0, 1) == 0 ? 16 : UINT8_MAX));
  return command;
}

inline Operand any_broadcast(Scene& scene, uint32_t lines, uint32_t vectors) {
  Operand operand = scene.operand(lines, vectors);
  operand.repeat = draw(0, 1) * draw(Operand::kWord, Operand::kByte);
  if (operand.repeat != Operand::kNone) operand.pitch = operand.repeat == Operand::kWord ? kPlaneChannels : 1;
  if (draw(0, 3) == 0) operand.pitch = 0;
  return operand;
}

inline Affine any(Affine command, Scene& scene) {
  command.lines = draw(1, 4);
  command.vectors = draw(1, 6);
  command.fraction_bits = draw(0, Affine::kMaxFractionBits);
  command.output = scene.result(command.lines, command.vectors);
  command.floor = any_floor(command.output);
  for (uint32_t i = 0; i < 3; ++i) {
    command.operands[i] = i == Affine::kInput ? scene.operand(command.lines, command.vectors)
                                              : any_broadcast(scene, command.lines, command.vectors);
    const uint32_t bits = draw(0, 7) == 0 ? 30 : command.fraction_bits + 8 * command.output.byte_planes();
    command.weights[i] = draw(0, 2) == 0 ? 0 : scene.bias(1 << bits);
  }
  return command;
}

inline Arithmetic any(Arithmetic command, Scene& scene) {
  command.lines = draw(1, 4);
  command.vectors = draw(1, 4);
  command.operation = draw(0, Arithmetic::kOperationCount - 1);
  const bool compares = command.operation >= Arithmetic::kGreater;
  for (uint32_t i = 0; i < 3; ++i) {
    command.operands[i] = any_broadcast(scene, command.lines, command.vectors);
    command.weights[i] = scene.bias(compares || draw(0, 7) == 0 ? 8 : 1 << 30);  // small ones give ties and zeros
  }
  command.exponent = -static_cast<int32_t>(draw(0, 7) == 0 ? draw(0, 60) : 4);
  command.output = scene.result(command.lines, command.vectors);
  command.factor = scene.factor(compares ? 0 : 27, command.output);
  command.floor = any_floor(command.output);
  return command;
}

inline Groups any_groups() { return {draw(1, 3), draw(0, 1) == 0 ? draw(1, 9) : draw(1, 80), draw(1, 3)}; }

inline Softmax any(Softmax command, Scene& scene) {
  command.groups = any_groups();
  const uint32_t planes = command.groups.count * command.groups.planes();
  command.input = scene.operand(planes, command.groups.vectors);
  command.output = scene.result(planes, command.groups.vectors);
  command.scratch = command.output.high != 0 ? command.output : scene.result(planes, command.groups.vectors, true);
  command.scratch.zero_point = command.output.zero_point = 0;
  command.rate = scene.factor(static_cast<int>(16 * command.input.byte_planes() - draw(8, 18)), command.input);
  command.factor = scene.factor(Softmax::kResultBits - 2, command.output);
  return command;
}

inline Normalise any(Normalise command, Scene& scene) {
  command.groups = any_groups();
  const uint32_t planes = command.groups.count * command.groups.planes();
  command.input = scene.operand(planes, command.groups.vectors);
  command.output = scene.result(planes, command.groups.vectors);
  command.centres = draw(0, 1);
  command.inverse_length = (uint64_t{1} << (30 + ceil_log2(command.groups.length))) / command.groups.length;
  command.root_epsilon = draw(0, (1 << draw(1, 29)) - 1);
  command.factor = scene.factor(Normalise::kResultBits + 2, command.output);
  return command;
}

inline Reduce any(Reduce command, Scene& scene) {
  command.groups = any_groups();
  command.input = scene.operand(command.groups.count * command.groups.planes(), command.groups.vectors);
  command.output = scene.result(command.groups.count, command.groups.vectors);
  command.operation = draw(0, Reduce::kOperationCount - 1);
  command.least = draw(0, 1);
  command.factor =
      scene.factor(command.operation >= Reduce::kFirstIndex ? 8 : Reduce::kResultBits + 8 * command.input.byte_planes(),
                   command.output);
  command.floor = any_floor(command.output);
  return command;
}

inline WidePool any(WidePool command, Scene& scene) {
  command.planes = draw(1, 4);
  command.taps = draw(1, 12);
  command.vectors = draw(1, 4);
  command.reduction = draw(kMax, kMean);
  command.input = scene.operand(command.planes * command.taps, command.vectors);
  command.output = scene.result(command.planes, command.vectors);
  command.weights = scene.read(command.vectors * kVectorBytes);
  command.factor = scene.factor(WidePool::kResultBits + 8 * command.input.byte_planes() - 2, command.output);
  command.floor = any_floor(command.output);
  return command;
}

inline GlobalMean any(GlobalMean command, Scene& scene) {
  command.planes = draw(1, 6);
  command.batch = draw(0, 1) == 0 ? 1 : draw(1, 40);
  command.pixels = draw(1, 150);
  command.drop = draw(0, 1) * draw(0, GlobalMean::kMaxDrop);
  command.input = scene.operand(command.planes, ceil_div(command.batch * command.pixels, kLanes));
  command.output = scene.result(command.planes, ceil_div(command.batch, kLanes));
  const uint32_t middle = command.pixels * command.input.largest() / 2 >> command.drop;
  command.bias = -static_cast<int32_t>(middle);
  command.factor = scene.factor(std::bit_width(middle) - 1, command.output);
  command.floor = any_floor(command.output);
  return command;
}

inline Resample any(Resample command, Scene& scene) {
  command.source = draw(0, Resample::kSourceCount - 1);
  command.taps = draw(1, 5);
  command.rows = draw(1, 6);
  command.lines = draw(1, 9);
  command.first_byte = draw(0, 1) * draw(0, 200);
  command.bytes = draw(0, 1) == 0 ? draw(1, 12) * kVectorBytes : draw(1, 1500);
  command.output = scene.write(command.lines, command.vectors());
  command.table = scene.read(command.lines * (command.taps + 1) * sizeof(Resample::Tap));
  for (uint32_t i = 0; i < command.lines * (command.taps + 1); ++i) {
    auto& entry = scene.at<std::array<uint16_t, 2>>(command.table, i * sizeof(Resample::Tap));
    if (i % (command.taps + 1) == 0) entry[1] = draw(0, command.taps + 1);
    if (i % (command.taps + 1) != 0) entry[0] = draw(0, command.rows);
  }
  const uint32_t row_bytes = command.first_byte + command.bytes;
  command.input = scene.read(command.rows, ceil_div(row_bytes, kVectorBytes));
  const uint32_t pitch = row_bytes + draw(0, 1) * draw(0, 150);
  scene.frame.shape = {row_bytes, command.rows, command.source == Resample::kChromaPlane ? command.rows : 0};
  scene.frame.layout = {pitch, command.rows * pitch + draw(0, 150)};
  scene.frame.size = scene.frame.layout.extent(scene.frame.shape);
  scene.read(scene.frame.size);
  return command;
}

inline MixColours any(MixColours command, Scene& scene) {
  command.vectors = draw(1, 12);
  command.input = scene.read(1, command.vectors);
  command.output = scene.result(1, command.vectors);
  command.fraction_bits = draw(0, MixColours::kMaxFractionBits - 2);
  const auto largest = static_cast<uint32_t>(command.output.largest());
  const uint32_t one = largest << command.fraction_bits;
  for (MixColours::Channel& channel : command.channels) {
    channel = {{scene.bias(one / 2), scene.bias(one / 2), scene.bias(one / 2)},
               static_cast<int32_t>(draw(0, one)),
               static_cast<uint16_t>(draw(0, largest / 4)),
               static_cast<uint16_t>(draw(largest / 2, UINT16_MAX))};
  }
  return command;
}

inline Blend any(Blend command, Scene& scene) {
  command.input_lines = draw(1, 6);
  command.lines = draw(1, 9);
  command.taps = draw(1, 4);
  command.vectors = draw(1, 3);
  command.input = scene.operand(command.input_lines, command.vectors);
  command.output = scene.result(command.lines, command.vectors);
  command.weights = scene.read(command.lines * command.taps * sizeof(Blend::Tap));
  for (uint32_t i = 0; i < command.lines * command.taps; ++i) {
    scene.at<Blend::Tap>(command.weights, i * sizeof(Blend::Tap)) = {draw(0, command.input_lines),
                                                                     scene.bias(1 << Blend::kWeightBits)};
  }
  command.factor = scene.factor(Blend::kResultBits + 8 * command.input.byte_planes(), command.output);
  return command;
}

}  // namespace hexane::wire
