// How a matrix product's work is cut up. The runtime counts its reads by the same rule.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::kernels {

// Some tiles, times some rows.
struct Patch {
  wire::Range tiles;
  wire::Range rows;
};

// One share of a product, in patches. Threads get whole tiles, so that each is read once; but with many rows, two may
// divide a tile's rows, so that neither has more work.
class Patches {
 public:
  static constexpr uint32_t kRun = 4;  // rows that stay together

  [[gnu::always_inline]] Patches(uint32_t tiles, uint32_t rows, wire::Share share)
      : rows_(rows), runs_(rows < 4 * kRun ? 1 : wire::ceil_div(rows, kRun)) {
    const auto [begin, end] = share.of(tiles * runs_);
    tile_ = runs_ == 1 ? begin : begin / runs_;
    run_ = begin - tile_ * runs_;
    left_ = end - begin;
  }

  // The next patch, of up to `most` tiles. False after the last.
  [[gnu::always_inline]] bool next(uint32_t most, Patch& patch) {
    if (left_ == 0) return false;
    if (runs_ == 1) {
      patch = {{tile_, tile_ + least(most, left_)}, {0, rows_}};
      left_ -= patch.tiles.end - tile_;
    } else {
      const uint32_t runs = least(runs_ - run_, left_);
      patch = {{tile_, tile_ + 1}, {run_ * kRun, least((run_ + runs) * kRun, rows_)}};
      left_ -= runs;
      run_ = 0;
    }
    tile_ = patch.tiles.end;
    return true;
  }

 private:
  static constexpr uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

  const uint32_t rows_;
  const uint32_t runs_;  // the units of work in a tile
  uint32_t tile_;
  uint32_t run_;
  uint32_t left_;
};

}  // namespace hexane::kernels
