// What BlockProduct does around its sums, which each device makes in its own way.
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

  Tiles(const wire::BlockProduct& command, const Memory& memory)
      : command_(command),
        memory_(memory),
        input_pitch_(command.input.pitch()),
        output_pitch_(command.output.pitch()) {}

  // So many rows on.
  Place below(const Place& at, uint32_t rows) const {
    return {at.tile, at.bytes + rows * input_pitch_, at.steps + rows * (input_pitch_ / kVectorBytes * kLanes),
            at.result + rows * output_pitch_};
  }

  // Has `visit` multiply and store each tile of a share, by `kRows` rows at a time and then by any that is left. A tile
  // serves all its rows while the cache has it.
  template <uint32_t kRows>
  [[gnu::always_inline]] void for_each(Share share, auto visit) const {
    const uint32_t rows = memory_.step.rows(command_.for_logits);
    if (rows == 0) return;
    // With rows to spare, splitting those leaves no thread a tile more than another.
    const bool splits_rows =
        rows >= 4 * kRows * share.count &&
        wire::over_threads(command_.matrix.tiles, share.count) * share.count != command_.matrix.tiles;
    const wire::Range tiles = splits_rows ? wire::Range{0, command_.matrix.tiles} : share.of(command_.matrix.tiles);
    const wire::Range own = splits_rows ? share.of(rows) : wire::Range{0, rows};

    const uint32_t tile_bytes = command_.matrix.tile_bytes();
    Place first{
        command_.matrix.tile(memory_, tiles.begin), command_.input.bytes(memory_, own.begin),
        command_.input.steps(memory_, own.begin),
        reinterpret_cast<uint8_t*>(command_.output.at(memory_, own.begin)) + (1 + 2 * tiles.begin) * kVectorBytes};
    for (uint32_t left = tiles.end - tiles.begin; left > 0; --left) {
      Place at = first;
      for (uint32_t runs = (own.end - own.begin) / kRows; runs > 0; --runs) {
        visit.template operator()<kRows>(at);
        at = below(at, kRows);
      }
      if ((own.end - own.begin) % kRows != 0) visit.template operator()<1>(at);
      first.tile += tile_bytes;
      first.result += 2 * kVectorBytes;
    }
    for (uint32_t row = own.begin; row < own.end && tiles.begin < tiles.end; ++row) finish(row, tiles);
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

  const wire::BlockProduct& command_;
  const Memory& memory_;
  const uint32_t input_pitch_;
  const uint32_t output_pitch_;
};

}  // namespace hexane::kernels
