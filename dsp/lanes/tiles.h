// What BlockGemm does around its sums, which each device makes in its own way.
#pragma once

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

  // One share's tiles. Given enough rows, those are split instead, so that no thread has a tile more than another.
  [[gnu::always_inline]] Tiles(const wire::BlockGemm& command, const Memory& memory, Share share, uint32_t run)
      : command_(command),
        memory_(memory),
        input_pitch_(command.input.pitch()),
        output_pitch_(command.output.pitch()),
        tiles_(share.of(command.matrix.tiles)),
        rows_{0, memory.step.rows(command.for_logits)} {
    const uint32_t tiles = command.matrix.tiles;
    if (rows_.end < 4 * run * share.count || wire::over_threads(tiles, share.count) * share.count == tiles) return;
    const auto [begin, end] = share.of(wire::ceil_div(rows_.end, run));
    tiles_ = {0, tiles};
    rows_ = {begin * run, min(end * run, rows_.end)};
  }

  uint32_t input_pitch() const { return input_pitch_; }

  [[gnu::always_inline]] Place first() const {
    return {
        command_.matrix.tile(memory_, tiles_.begin), command_.input.bytes(memory_, rows_.begin),
        command_.input.steps(memory_, rows_.begin),
        reinterpret_cast<uint8_t*>(command_.output.at(memory_, rows_.begin)) + (1 + 2 * tiles_.begin) * kVectorBytes};
  }

  // So many rows on.
  Place below(const Place& at, uint32_t rows) const {
    return {at.tile, at.bytes + rows * input_pitch_, at.steps + rows * (input_pitch_ / kVectorBytes * kLanes),
            at.result + rows * output_pitch_};
  }

  // Has `visit` multiply and store each tile, by `kRows` rows at a time and then by any that are left. A tile serves
  // all its rows while the cache has it.
  template <uint32_t kRows>
  [[gnu::always_inline]] void for_each(auto visit) const {
    const uint32_t rows = rows_.end - rows_.begin;
    const uint32_t tile_bytes = command_.matrix.tile_bytes();
    Place top = first();
    for (uint32_t left = tiles_.end - tiles_.begin; left > 0; --left) {
      Place at = top;
      for (uint32_t runs = rows / kRows; runs > 0; --runs, at = below(at, kRows)) visit.template operator()<kRows>(at);
      for (uint32_t rest = rows % kRows; rest > 0; --rest, at = below(at, 1)) visit.template operator()<1>(at);
      top.tile += tile_bytes;
      top.result += 2 * kVectorBytes;
    }
    for (uint32_t row = rows_.begin; row < rows_.end && tiles_.begin < tiles_.end; ++row) finish(row, tiles_);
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
    int32_t exponent = *command_.input.exponent(memory_, row) + matrix.exponent + 2 * 15 +
                       (matrix.bits == 8 ? wire::Matrix::kDroppedBits : 0);
    int32_t* const start = command_.output.at(memory_, row);
    if (command_.has_bias != 0) {
      const Row bias = Row::at(memory_, {command_.bias, 0}, 0, 2 * (tiles.end - tiles.begin), 2 * tiles.begin);
      Word* const result = reinterpret_cast<Word*>(start) + (1 + 2 * tiles.begin) * kWords;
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
  wire::Range tiles_;
  wire::Range rows_;
};

}  // namespace hexane::kernels
