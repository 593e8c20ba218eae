// What BlockGemm does around its sums, which each device makes in its own way.
#pragma once

#include "dsp/lanes/patches.h"
#include "dsp/lanes/rows.h"

namespace hexane::kernels {

class Tiles {
 public:
  // A tile, and the first of some rows.
  struct Place {
    const uint8_t* tile;
    const uint8_t* bytes;
    const int32_t* steps;
    uint8_t* result;
  };

  [[gnu::always_inline]] Tiles(const wire::BlockGemm& command, const Memory& memory)
      : command_(command),
        memory_(memory),
        input_pitch_(command.input.pitch()),
        output_pitch_(command.output.pitch()),
        origin_{nullptr, command.input.bytes(memory, 0), command.input.steps(memory, 0),
                memory.at(command.output.start) + (1 + 2 * command.first_tile) * kVectorBytes} {}

  uint32_t input_pitch() const { return input_pitch_; }

  // A patch's first place. Its tiles are at `weights`: in the matrix, or in a copy.
  [[gnu::always_inline]] Place first(const Patch& patch, const uint8_t* weights) const {
    return below({weights, origin_.bytes, origin_.steps, origin_.result + 2 * patch.tiles.begin * kVectorBytes},
                 patch.rows.begin);
  }

  // So many rows on.
  Place below(const Place& at, uint32_t rows) const {
    return {at.tile, at.bytes + rows * input_pitch_, at.steps + rows * (input_pitch_ / kVectorBytes * kLanes),
            at.result + rows * output_pitch_};
  }

  // Has `visit` multiply and store each tile, by `kRows` rows at a time and then by any that are left. A tile serves
  // all its rows while it is at hand.
  template <uint32_t kRows>
  [[gnu::always_inline]] void for_each(const Patch& patch, const uint8_t* weights, auto visit) const {
    const uint32_t rows = patch.rows.end - patch.rows.begin;
    const uint32_t tile_bytes = command_.matrix.tile_bytes();
    Place top = first(patch, weights);
    for (uint32_t left = patch.tiles.end - patch.tiles.begin; left > 0; --left) {
      Place at = top;
      for (uint32_t runs = rows / kRows; runs > 0; --runs, at = below(at, kRows)) visit.template operator()<kRows>(at);
      for (uint32_t rest = rows % kRows; rest > 0; --rest, at = below(at, 1)) visit.template operator()<1>(at);
      top.tile += tile_bytes;
      top.result += 2 * kVectorBytes;
    }
    if (patch.tiles.begin > 0 && command_.has_bias == 0) return;
    for (uint32_t row = patch.rows.begin; row < patch.rows.end; ++row) finish(row, patch.tiles);
  }

  // Scales one row's totals.
  [[gnu::always_inline]] void store(const Place& at, const Word* low, const Word* high) const {
    const auto* multipliers = reinterpret_cast<const Word*>(at.tile);
    Word* const result = reinterpret_cast<Word*>(at.result);
    for (uint32_t i = 0; i < kWords; ++i) {
      const Word both = multipliers[i];
      result[i] = half_times(low[i], both << 16);
      result[kWords + i] = half_times(high[i], both);
    }
  }

 private:
  // Adds any bias, and gives the row its exponent.
  void finish(uint32_t row, wire::Range tiles) const {
    const wire::Matrix& matrix = command_.matrix;
    int32_t exponent =
        *command_.input.exponent(memory_, row) + matrix.exponent + 2 * 15 + wire::Matrix::dropped_bits(matrix.format);
    int32_t* const start = command_.output.at(memory_, row);
    if (command_.has_bias != 0) {
      const uint32_t block = 2 * (command_.first_tile + tiles.begin);
      const Row bias = Row::at(memory_, {command_.bias, 0}, 0, 2 * (tiles.end - tiles.begin), block);
      Word* const result = reinterpret_cast<Word*>(start) + (1 + block) * kWords;
      const int32_t common = max(exponent + 1, bias.exponent);
      const Shift first(exponent - common);
      const Shift second(bias.exponent - common);
      for (uint32_t i = 0; i < bias.size; ++i) result[i] = first(result[i]) + second(bias.words[i]);
      exponent = common;
    }
    if (tiles.begin == 0) *start = exponent;
  }

  const wire::BlockGemm& command_;
  const Memory& memory_;
  const uint32_t input_pitch_;
  const uint32_t output_pitch_;
  const Place origin_;
};

// Multiplies one tile of 8-bit weights, which is at `weights` in VTCM, by these rows.
void multiply_tile(const wire::BlockGemm& command, const Memory& memory, uint32_t tile, wire::Range rows,
                   const uint8_t* weights);

}  // namespace hexane::kernels
