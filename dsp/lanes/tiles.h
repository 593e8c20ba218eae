// What BlockProduct does around its sums, which each device makes in its own way.
#pragma once

#include "dsp/lanes/rows.h"

namespace hexane::kernels {

// Calls `visit` with each tile of a share, its first row and how many rows; at most `most` at a time. A tile serves all
// its rows while the cache has it.
[[gnu::always_inline]] inline void for_each_tile(const wire::BlockProduct& command, const Memory& memory, Share share,
                                                 uint32_t most, auto visit) {
  const uint32_t rows = memory.step.rows(command.for_logits);
  if (rows == 0) return;
  const uint32_t runs = wire::ceil_div(rows, most);
  const auto [begin, end] = share.of(command.matrix.tiles * runs);
  for (uint32_t unit = begin, tile = begin / runs, row = begin % runs * most; unit < end; ++unit) {
    visit(tile, row, min(most, rows - row));
    row += most;
    if (row >= rows) {
      row = 0;
      ++tile;
    }
  }
}

// Scales one row's totals for a tile, adds any bias, and stores them.
[[gnu::always_inline]] inline void store_tile(const wire::BlockProduct& command, const Memory& memory, uint32_t tile,
                                              uint32_t row, const Word* low, const Word* high) {
  const wire::Matrix& matrix = command.matrix;
  const auto* multipliers = reinterpret_cast<const Word*>(matrix.tile(memory, tile));
  int32_t* const start = command.output.at(memory, row);
  Word* const result = reinterpret_cast<Word*>(start) + (1 + 2 * tile) * kWords;
  for (uint32_t i = 0; i < kWords; ++i) {
    result[i] = half_times(low[i], multipliers[i] << 16);
    result[kWords + i] = half_times(high[i], multipliers[i]);
  }
  if (tile != 0 && command.has_bias == 0) return;

  int32_t exponent = *command.input.exponent(memory, row) + matrix.exponent + 2 * 15 +
                     (matrix.bits == 8 ? wire::Matrix::kDroppedBits : 0);
  if (command.has_bias != 0) {
    const Row bias = Row::at(memory, {command.bias, 0}, 0, 2, 2 * tile);
    const int32_t common = max(exponent + 1, bias.exponent);
    const Shift first(exponent - common);
    const Shift second(bias.exponent - common);
    for (uint32_t i = 0; i < bias.size; ++i) result[i] = first(result[i]) + second(bias.words[i]);
    exponent = common;
  }
  if (tile == 0) *start = exponent;
}

}  // namespace hexane::kernels
