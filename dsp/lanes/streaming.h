// Streaming a kernel's operand from DDR into VTCM by DMA, a few pieces ahead of its use.
#pragma once

#include "dsp/kernels.h"

#ifdef __HVX__
#include "dsp/hvx/dma.h"
#endif

namespace hexane::kernels {

#ifndef __HVX__
// The host has no VTCM, so its workers have no ring, and never copy.
class DmaQueue {
 public:
  void push(void*, const void*, uint32_t) {}
  void pop() {}
};
#endif

// A worker's ring, cut into slots for the pieces of one share.
class Streaming {
 public:
  static constexpr uint32_t kMostSlots = 4;
  static constexpr uint32_t kMostRuns = 16;  // in a piece

  // How many tiles make a piece: 128 KB or more, which makes up for starting a copy, and leaves a few microseconds of
  // work after the last. A small ring gets half that.
  static uint32_t tiles_in_piece(const Worker& worker, uint32_t tile_bytes) {
    const uint32_t least_bytes = worker.ring.size >= 1 << 20 ? 128 << 10 : 64 << 10;
    return tile_bytes < least_bytes ? 1U << (__builtin_clz(tile_bytes) - __builtin_clz(least_bytes)) : 1;
  }

  // DMA does not see what the DSP has in its caches, so `is_clean` says that DDR has all of the operand.
  Streaming(Worker& worker, bool is_clean, uint32_t slot_bytes)
      : worker_(worker),
        slot_bytes_(slot_bytes),
        slots_(!is_clean || slot_bytes > worker.ring.size / 2 ? 1
               : slot_bytes > worker.ring.size / kMostSlots   ? 2
                                                              : kMostSlots) {}

  // If not, the kernel reads DDR itself, behind l2fetch.
  bool copies() const { return slots_ > 1; }

  // `next(piece)` fills in the next piece, or returns false. `piece.for_each_run(visit)` gives its runs of bytes in
  // DDR, which are copied end to end. `work(piece, copy)` then gets that copy, or null if there is none. `before` runs
  // once the first copies have started, and is where most kernels wait for their inputs.
  template <typename Piece>
  [[gnu::always_inline]] void run(auto next, auto before, auto work) const {
    Piece pieces[kMostSlots];
    uint32_t runs[kMostSlots];
    for (uint32_t started = 0, done = 0;; ++done) {
      for (; started - done < slots_ && next(pieces[slot(started)]); ++started)
        runs[slot(started)] = copies() ? start(pieces[slot(started)], memory_of(started)) : 0;
      if (done == 0) before();
      if (done == started) return;
      for (uint32_t left = runs[slot(done)]; left > 0; --left) worker_.queue->pop();
      work(pieces[slot(done)], copies() ? memory_of(done) : nullptr);
    }
  }

  template <typename Piece>
  [[gnu::always_inline]] void run(auto next, auto work) const {
    run<Piece>(next, [&] { worker_.await_inputs(worker_); }, work);
  }

 private:
  uint32_t slot(uint32_t piece) const { return piece & (slots_ - 1); }
  uint8_t* memory_of(uint32_t piece) const { return worker_.ring.data + slot(piece) * slot_bytes_; }

  // Returns how many copies it has started.
  [[gnu::always_inline]] uint32_t start(const auto& piece, uint8_t* to) const {
    uint32_t count = 0;
    piece.for_each_run([&](const uint8_t* from, uint32_t bytes) {
      worker_.queue->push(to, from, bytes);
      to += bytes;
      worker_.dma_bytes += bytes;
      ++count;
    });
    return count;
  }

  Worker& worker_;
  const uint32_t slot_bytes_;
  const uint32_t slots_;
};

}  // namespace hexane::kernels
