// The outer loop that BlockGemm's hand-scheduled inner loops share.
#pragma once

#include "dsp/hvx/vector.h"
#include "dsp/wire/decoder.h"

namespace hexane::kernels {

// A line of the L1 cache holds one block's codes, or so many steps.
constexpr uint32_t kStepsInLine = wire::kBlock / sizeof(int32_t);

// A tile's blocks are taken in chunks, of which the first may be short. While one is multiplied, the next is fetched
// into L2; or, at the end of the matrix, its last vectors. A tile that is in VTCM is one chunk, and nothing is fetched.
struct Chunks {
  static constexpr uint32_t kBlocks = 8;
  static constexpr uint32_t block_bytes(uint32_t format) { return wire::Matrix::block_vectors(format) * kVectorBytes; }

  uint32_t count;
  uint32_t first;  // the blocks in the first chunk
  uint64_t box;
  const uint8_t* last;  // null if nothing is fetched

  static Chunks in_vtcm(uint32_t blocks) { return {1, blocks, 0, nullptr}; }
};

// Label 2 follows this, and the loop over blocks ends in :endloop0:endloop1. The count arrives in r0.
#define HEXANE_CHUNKS                                                                                      \
  "{ loop1(1f, r0); %[next] = minu(%[next], %[last]); p0 = cmp.eq(%[last], #0); if (p0.new) jump:t 3f }\n" \
  "1: { l2fetch(%[next], %[box]); %[next] = add(%[next], #%[bytes]) }\n"                                   \
  "3: { loop0(2f, %[blocks]); %[blocks] = #%[most]; %[next] = minu(%[next], %[last]) }\n"
#define HEXANE_CHUNK_OPERANDS [weights] "+&r"(weights), [next] "+&r"(next), [blocks] "+&r"(blocks), "+&r"(count)
#define HEXANE_CHUNK_INPUTS                                                    \
  [box] "r"(chunks.box), [last] "r"(chunks.last), [most] "i"(Chunks::kBlocks), \
      [bytes] "i"(Chunks::kBlocks * Chunks::block_bytes(kBits))
#define HEXANE_CHUNK_CLOBBERS "p0", "lc0", "sa0", "lc1", "sa1", "memory"

}  // namespace hexane::kernels
