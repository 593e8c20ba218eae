// As random_commands.h, for the commands of LSTM and GRU.
#pragma once

#include "device/engines/hvx/random_indices.h"

namespace hexane::wire {

// With totals and biases that leave most gates off their flat ends.
inline Address any_tiles(Scene& scene, GateTile tile, uint32_t count) {
  const Address start = scene.read(count * tile.bytes());
  for (uint32_t i = 0; i < count * tile.vectors; ++i) {
    auto& header = scene.at<GateTile::Header>(
        start, i / tile.vectors * tile.bytes() + i % tile.vectors * sizeof(GateTile::Header));
    for (int32_t& total : header.totals) total = scene.bias(1 << 16);
    for (int32_t& bias : header.biases) bias = scene.bias(1 << GateTile::kGateBits);
  }
  return start;
}

inline GateGemm any(GateGemm command, Scene& scene) {
  command.rows = draw(1, 5);
  command.depth = draw(1, draw(0, 9) == 0 ? 300 : 40);
  command.tiles = draw(1, 3);
  command.input = scene.operand(command.rows, ceil_div(command.depth, kLanes));
  command.filters = any_tiles(scene, command.tile(), command.tiles);
  command.output = scene.write(1, command.rows * command.tiles * GateGemm::kTileVectors).start;
  command.factor = scene.factor(static_cast<int>(draw(8, 20)), command.input);
  return command;
}

inline Recurrence any(Recurrence command, Scene& scene) {
  command.cell = draw(Recurrence::kGruUpdate, Recurrence::kLstm);
  command.units = draw(1, 150);
  command.batch = draw(1, 3);
  command.steps = draw(1, 3);
  command.reverses = draw(0, 1);
  command.state_bits = draw(10, Recurrence::kMaxStateBits);
  command.gate_vectors = command.blocks() * command.block_gates() + draw(0, 3);
  const uint32_t rows = command.steps * command.batch;
  command.gates = scene.read(rows * command.gate_vectors * kVectorBytes);
  for (uint32_t i = 0; i < rows * command.gate_vectors * kLanes; ++i)
    scene.at<int32_t>(command.gates, i * sizeof(int32_t)) >>= draw(0, 19) == 0 ? 2 : 13;
  command.filters = any_tiles(scene, command.tile(), command.blocks());
  command.input = scene.operand(command.batch, ceil_div(command.units, kVectorBytes));
  command.state = integer_result(scene, command.batch, command.blocks(), Integers::kMaxBytePlanes);
  // The state starts as a byte over and over, less the zero point.
  command.state.zero_point = static_cast<int32_t>(0xa5a5a5a5) + scene.bias(1 << command.state_bits);
  command.output = scene.result(rows, ceil_div(command.units, kVectorBytes), true);
  command.factor = scene.factor(20, command.output);
  command.output_factor = scene.factor(
      1 + (command.cell == Recurrence::kLstm ? Recurrence::kLstmResultBits : command.state_bits), command.output);
  return command;
}

}  // namespace hexane::wire
