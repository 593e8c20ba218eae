// The inner loop of BlockGemm for 8-bit weights and one row, where each of a block's 17 packets loads a vector.
#pragma once

#include "dsp/hvx/chunks.h"

namespace hexane::kernels {

// Every other packet multiplies twice, which leaves both multipliers free in those between. There the sums of the block
// before are offset, scaled, and multiplied by their step. The first scales are zero, since there is no block before.
//
//   v0-1  weights   v4-5  the sums before   v7  step      v9  scales of the low half   r0-7  codes
//   v2-3  sums      v6    offset            v8  scales    r8  step and offset          r9    offset
[[gnu::always_inline]] inline void bytes_by_one(const uint8_t* weights, const uint8_t* codes, const int32_t* steps,
                                                const Chunks& chunks, Vector (&totals)[2]) {
  constexpr uint32_t kBits = 8;
  constexpr int32_t kUp = 15 - wire::Matrix::kDroppedBits;
  uint32_t blocks = chunks.first;
  const uint8_t* next = weights + blocks * Chunks::block_bytes(kBits);
  register uint32_t count asm("r0") = chunks.count;
  asm volatile(R"(
    .macro twice codes
    { v1.tmp = vmem(%[weights]++#1); v2.w += vrmpy(v0.ub, \codes\().b); v3.w += vrmpy(v1.ub, \codes\().b)
    .endm
    { %[low] = #0; %[high] = #0; v8 = #0 }
  )" HEXANE_CHUNKS R"(
  2:
    { v0 = vmem(%[weights]++#1); v4.w = vasl(v2.w, %[up]); v7 = vsplat(r8); r1:0 = memd(%[codes]++#8) }
    { v1.tmp = vmem(%[weights]++#1); v2.w = vrmpy(v0.ub, r0.b); v3.w = vrmpy(v1.ub, r0.b); v5.w = vasl(v3.w, %[up]) }
    { v0 = vmem(%[weights]++#1); v6 = vsplat(r9); v9.h = vshuffe(v8.h, v8.h); r3:2 = memd(%[codes]++#8) }
    twice r1
      v4.w = vadd(v4.w, v6.w) }
    { v0 = vmem(%[weights]++#1); v5.w = vadd(v5.w, v6.w); r5:4 = memd(%[codes]++#8) }
    twice r2
      r7:6 = memd(%[codes]++#8) }
    { v0 = vmem(%[weights]++#1); v4.w = vmpyo(v4.w, v9.h):<<1:rnd:sat }
    twice r3
    }
    { v0 = vmem(%[weights]++#1); v5.w = vmpyo(v5.w, v8.h):<<1:rnd:sat }
    twice r4
    }
    { v0 = vmem(%[weights]++#1); v4.w = vmpyo(v4.w, v7.h):<<1:rnd:sat }
    twice r5
      r8 = memw(%[steps]++#4) }
    { v0 = vmem(%[weights]++#1); v5.w = vmpyo(v5.w, v7.h):<<1:rnd:sat; %[low].w = vadd(%[low].w, v4.w) }
    twice r6
      r9 = sxth(r8) }
    { v0 = vmem(%[weights]++#1); %[high].w = vadd(%[high].w, v5.w); r9 = asl(r9, #%[offset_up]) }
    twice r7
    }
    { v8 = vmem(%[weights]++#1) }:endloop0:endloop1

    { v4.w = vasl(v2.w, %[up]); v6 = vsplat(r9); v7 = vsplat(r8); v9.h = vshuffe(v8.h, v8.h) }
    { v5.w = vasl(v3.w, %[up]); v4.w = vadd(v4.w, v6.w) }
    { v4.w = vmpyo(v4.w, v9.h):<<1:rnd:sat; v5.w = vadd(v5.w, v6.w) }
    { v5.w = vmpyo(v5.w, v8.h):<<1:rnd:sat }
    { v4.w = vmpyo(v4.w, v7.h):<<1:rnd:sat }
    { v5.w = vmpyo(v5.w, v7.h):<<1:rnd:sat; %[low].w = vadd(%[low].w, v4.w) }
    { %[high].w = vadd(%[high].w, v5.w) }
    .purgem twice
  )"
               : [low] "=&v"(totals[0]), [high] "=&v"(totals[1]), [codes] "+&r"(codes), [steps] "+&r"(steps),
                 HEXANE_CHUNK_OPERANDS
               : [up] "r"(kUp), [offset_up] "i"(4 + kUp), HEXANE_CHUNK_INPUTS
               : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7",
                 "v8", "v9", HEXANE_CHUNK_CLOBBERS);
}

}  // namespace hexane::kernels
