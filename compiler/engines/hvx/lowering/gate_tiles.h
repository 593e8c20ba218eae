// Rounds the weights of an LSTM or a GRU to 16 bits, and lays them out as wire::GateTile says.
#pragma once

#include <span>
#include <vector>

#include "compiler/engines/hvx/view.h"
#include "dsp/wire/recurrent.h"

namespace hexane::hvx {

// Gates as ONNX has them: weights [gates][units][inputs], and biases [gates][units].
struct Gates {
  std::span<const float> weights;
  std::span<const float> biases;
  size_t units;

  size_t count() const { return biases.size() / units; }
  size_t inputs() const { return weights.size() / biases.size(); }
  Gates part(size_t first, size_t gates) const {
    return {weights.subspan(first * units * inputs(), gates * units * inputs()),
            biases.subspan(first * units, gates * units), units};
  }
};

struct GateTiles {
  std::vector<uint8_t> bytes;
  uint32_t count;
  uint32_t depth;
  double weight_scale;

  // What a command needs for an input in these steps.
  wire::Factor factor(QuantParams input) const;
};

// Each block of 32 units has a vector for each gate. Those are cut into tiles of so many vectors.
GateTiles pack_gates(const Gates& gates, uint32_t tile_vectors);

}  // namespace hexane::hvx
