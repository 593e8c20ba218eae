// As random_commands.h, for the commands that compute with indices, or follow them.
#pragma once

#include "device/engines/hvx/random_commands.h"

namespace hexane::wire {

inline uint32_t any_byte_planes() { return 1 << draw(0, 2); }

inline Integers as_integers(Planes planes, uint32_t lines, uint32_t byte_planes) {
  const uint32_t pitch = planes.pitch * kVectorBytes;
  return {planes.start, pitch, lines * pitch, byte_planes, static_cast<int32_t>(draw(0, 255))};
}

inline Integers any_integers(Scene& scene, uint32_t lines, uint32_t vectors, uint32_t byte_planes = any_byte_planes()) {
  return as_integers(scene.read(lines * byte_planes, vectors), lines, byte_planes);
}

inline Integers integer_result(Scene& scene, uint32_t lines, uint32_t vectors,
                               uint32_t byte_planes = any_byte_planes()) {
  return as_integers(scene.write(lines * byte_planes, vectors), lines, byte_planes);
}

// One that brings numbers of about 2^bits into the output's range.
inline Factor factor_into(Scene& scene, int bits, const Integers& output) {
  return scene.factor(bits, {.start = {}, .pitch = 0, .high = output.byte_planes - 1, .zero_point = 0});
}

inline IntegerArithmetic any(IntegerArithmetic command, Scene& scene) {
  command.lines = draw(1, 4);
  command.vectors = draw(1, 4);
  command.operation = draw(0, IntegerArithmetic::kOperationCount - 1);
  command.dividend_bits = draw(0, 1) == 0 ? 32 : draw(0, 32);
  for (Integers& operand : command.operands) {
    operand = any_integers(scene, command.lines, command.vectors);
    if (draw(0, 3) == 0) operand = {{}, 0, 0, 0, std::array{0, 1, -80, INT32_MIN}[draw(0, 3)]};
  }
  command.output = integer_result(scene, command.lines, command.vectors, draw(0, 1) == 0 ? 4 : any_byte_planes());
  command.factor = factor_into(scene, 8 * static_cast<int>(command.operands[0].byte_planes), command.output);
  return command;
}

inline CumSum any(CumSum command, Scene& scene) {
  command.lines = draw(1, 12);
  command.vectors = draw(1, 9);
  command.excludes = draw(0, 1);
  command.reverses = draw(0, 1);
  command.input = any_integers(scene, command.lines, command.vectors);
  command.output = integer_result(scene, command.lines, command.vectors);
  command.factor = factor_into(scene, 8 * static_cast<int>(command.input.byte_planes) + 2, command.output);
  return command;
}

inline TopK any(TopK command, Scene& scene) {
  const bool is_long = draw(0, 9) == 0;
  command.lines = is_long ? 1 : draw(1, 3);
  command.parts = is_long ? 1 : draw(1, 3);
  command.part_vectors = draw(1, 12);
  command.count = draw(1, draw(0, 1) == 0 ? 30 : command.part_vectors * kVectorBytes);
  command.length = command.part_start(command.parts - 1) + command.count + draw(0, 3) * draw(0, is_long ? 30'000 : 600);
  command.least = draw(0, 1);
  command.input = scene.operand(command.lines, ceil_div(command.length, kVectorBytes));
  // Many ties, at either end of the range too.
  const uint8_t kept = std::array{0xff, 0xff, 0x83, 0x01, 0x00}[draw(0, 4)];
  const uint8_t set = draw(0, 1) == 0 ? 0 : ~kept;
  for (uint8_t& byte : scene.input) byte = (byte & kept) | set;
  const uint32_t vectors = ceil_div(command.parts * command.count, kVectorBytes);
  command.output = scene.result(command.lines, vectors, command.input.high != 0);
  command.indices = integer_result(scene, command.lines, vectors, Integers::kMaxBytePlanes);
  return command;
}

// Of a row-major table. Some indices are out of range.
inline Indexing any_indexing(Scene& scene, Address& indices) {
  Indexing at{};
  at.outer = draw(1, 9);
  at.count = draw(1, 20);
  at.stride = at.inner = draw(0, 1) == 0 ? 1 : draw(1, 20);
  at.length = draw(1, 30);
  at.table_vectors = ceil_div(at.outer * at.length * at.inner, kVectorBytes);
  at.by_outer = draw(0, 1);
  at.by_inner = draw(0, 1);
  at.bases = scene.read(at.outer * at.inner * sizeof(uint32_t));
  for (uint32_t i = 0; i < at.outer * at.inner; ++i)
    scene.at<uint32_t>(at.bases, i * sizeof(uint32_t)) = i / at.inner * at.length * at.inner + i % at.inner;
  const uint32_t count = (at.by_outer != 0 ? at.outer : 1) * at.count * (at.by_inner != 0 ? at.inner : 1);
  indices = scene.read(count * sizeof(int32_t));
  for (uint32_t i = 0; i < count; ++i) {
    if (draw(0, 9) > 0) scene.at<int32_t>(indices, i * sizeof(int32_t)) %= static_cast<int32_t>(at.length + 2);
  }
  return at;
}

inline Gather any(Gather command, Scene& scene) {
  const Indexing at = command.indexing = any_indexing(scene, command.indices);
  command.input = any_integers(scene, 1, at.table_vectors);
  command.output =
      integer_result(scene, 1, ceil_div(at.outer * at.count * at.inner, kVectorBytes), command.input.byte_planes);
  return command;
}

inline Scatter any(Scatter command, Scene& scene) {
  const Indexing at = command.indexing = any_indexing(scene, command.indices);
  command.reduction = draw(0, Scatter::kReductionCount - 1);
  command.input = any_integers(scene, 1, ceil_div(at.outer * at.count * at.inner, kVectorBytes));
  command.output = integer_result(scene, 1, at.table_vectors, command.input.byte_planes);
  return command;
}

inline GridSample any(GridSample command, Scene& scene) {
  command.images = draw(1, 3);
  command.planes = draw(1, 11);
  command.vectors = draw(1, 3);
  command.fraction_bits = draw(1, GridSample::kMaxFractionBits);
  command.folds = draw(0, 4);
  command.padding = draw(0, GridSample::kReflectAtCentres);
  command.nearest = draw(0, 1);
  command.grid = scene.operand(command.images, command.vectors);
  for (GridSample::Axis& axis : command.axes) {
    axis.size = draw(1, 20);
    const int up = command.fraction_bits + ceil_log2(axis.size) + 1 - 8 * static_cast<int>(command.grid.byte_planes());
    axis.factor = {static_cast<int32_t>(draw(1 << 30, INT32_MAX)), static_cast<uint16_t>(std::max(-up, 0)),
                   static_cast<uint16_t>(std::max(up, 0))};
  }
  const uint32_t lines = command.images * command.planes;
  command.input = scene.operand(lines, ceil_div(command.axes[0].size * command.axes[1].size, kLanes));
  command.output = scene.result(lines, command.vectors);
  command.factor =
      scene.factor(GridSample::kResultBits + 8 * static_cast<int>(command.input.byte_planes()), command.output);
  return command;
}

}  // namespace hexane::wire
