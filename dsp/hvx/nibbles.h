// The inner loops of BlockGemm for 4-bit weights. They are scheduled by hand: clang's take a quarter more packets.
//
// Each byte is multiplied whole and as its low nibble, and the two sums differ by 16 times the high nibble's. While one
// block is multiplied, the sums of the one before are packed into halves, offset, and multiplied by their factor: the
// weights' scale times the codes' step. The first factors are zero, since there is no block before.
#pragma once

#include "dsp/hvx/chunks.h"

namespace hexane::kernels {

#define HEXANE_CLOBBERS                                                                                               \
  "r2", "r3", "r4", "r5", "r6", "r7", "r8", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", \
      "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", HEXANE_CHUNK_CLOBBERS

// 46 instructions in 12 packets for a block.
//
//   v0-7   weights            v16, v17  sums      v19  offsets   r0-7  codes
//   v8-15  their low nibbles  v18       packed                   r8    step and offset
[[gnu::always_inline]] inline HVX_VectorPair nibbles_by_one(const uint8_t* weights, const uint8_t* codes,
                                                            const int32_t* steps, const Chunks& chunks) {
  HVX_VectorPair totals = {};
  Vector scales = {};
  Vector factors = {};
  Vector high;
  constexpr uint32_t kBits = 4;
  uint32_t blocks = chunks.first;
  const uint8_t* next = weights + blocks * Chunks::block_bytes(kBits);
  register uint32_t count asm("r0") = chunks.count;
  asm volatile(R"(
    .macro multiply whole, low, codes, ahead, ahead_low
    { v16.w += vrmpy(\low\().ub, \codes\().b); v17.w += vrmpy(\whole\().ub, \codes\().b)
      \ahead\().cur = vmem(%[weights]++#1); \ahead_low = vand(\ahead, %[nibble]) }
    .endm
  )" HEXANE_CHUNKS R"(
  2:
    { v19.h = vsplat(r8); %[high].w = vsub(v17.w, v16.w); v0.cur = vmem(%[weights]++#1); v8 = vand(v0, %[nibble]) }
    { %[totals].w += vmpy(v18.h, %[factors].h); v1.cur = vmem(%[weights]++#1); v9 = vand(v1, %[nibble]); r1:0 = memd(%[codes]++#8) }
    { %[high].w = vasr(%[high].w, %[four]); r8 = combine(r8.h, r8.h); r3:2 = memd(%[codes]++#8) }
    { %[factors].h = vmpy(%[scales].h, r8.h):<<1:rnd:sat; v18.h = vshuffe(%[high].h, v16.h)
      r5:4 = memd(%[codes]+#0); r7:6 = memd(%[codes]+#8) }
    { v16.w = vrmpy(v8.ub, r0.b); v17.w = vrmpy(v0.ub, r0.b); v2.cur = vmem(%[weights]++#1); v10 = vand(v2, %[nibble]) }
    multiply v1, v9, r1, v3, v11
    multiply v2, v10, r2, v4, v12
    multiply v3, v11, r3, v5, v13
    multiply v4, v12, r4, v6, v14
    multiply v5, v13, r5, v7, v15
    { v16.w += vrmpy(v14.ub, r6.b); v17.w += vrmpy(v6.ub, r6.b); v18.h = vadd(v18.h, v19.h); r8 = memw(%[steps]++#4) }
    { v16.w += vrmpy(v15.ub, r7.b); v17.w += vrmpy(v7.ub, r7.b); %[scales] = vmem(%[weights]++#1)
      %[codes] = add(%[codes], #16) }:endloop0:endloop1

    { v19.h = vsplat(r8); %[high].w = vsub(v17.w, v16.w); r8 = combine(r8.h, r8.h) }
    { %[totals].w += vmpy(v18.h, %[factors].h); %[high].w = vasr(%[high].w, %[four]) }
    { %[factors].h = vmpy(%[scales].h, r8.h):<<1:rnd:sat; v18.h = vshuffe(%[high].h, v16.h) }
    { v18.h = vadd(v18.h, v19.h) }
    { %[totals].w += vmpy(v18.h, %[factors].h) }
    .purgem multiply
  )"
               : [totals] "+&v"(totals), [scales] "+&v"(scales), [factors] "+&v"(factors), [high] "=&v"(high),
                 [codes] "+&r"(codes), [steps] "+&r"(steps), HEXANE_CHUNK_OPERANDS
               : [four] "r"(4), [nibble] "v"(splat(0x0f0f0f0f)), HEXANE_CHUNK_INPUTS
               : "r1", HEXANE_CLOBBERS);
  return totals;
}

// Four rows, `pitch` bytes apart, in 40 packets for a block, each of which keeps both multipliers busy. A splat would
// take one, so offsets are spread by permutes. The rows are too many for the L1 cache, so each is fetched a line ahead.
//
//   v0-3  weights and their low nibbles, in turn   v12-15  packed sums   v20  nibble mask   r0-7   codes
//   v4-7  low sums    v8-11  whole sums            v16-19  factors       v21  scales        r8-11  steps
//   v22   offsets
[[gnu::always_inline]] inline void nibbles_by_four(const uint8_t* weights, const uint8_t* codes, const int32_t* steps,
                                                   uint32_t pitch, const Chunks& chunks, HVX_VectorPair (&totals)[4]) {
  const Vector first_half = lane_numbers() * 0x04040404 | 0x02020000;  // has vdelta copy it to all
  const uint8_t* rows[] = {codes, codes + pitch, codes + 2 * pitch, codes + 3 * pitch};
  constexpr uint32_t kBits = 4;
  uint32_t blocks = chunks.first;
  const uint8_t* next = weights + blocks * Chunks::block_bytes(kBits);
  --steps;
  register uint32_t count asm("r0") = chunks.count;
  register uint32_t nibble asm("r1") = 15;
  asm volatile(
      R"(
    .macro begin adds, low, whole, from, from_low, codes
      .if \adds
    { \low\().w += vrmpy(\from_low\().ub, \codes\().b); \whole\().w += vrmpy(\from\().ub, \codes\().b)
      .else
    { \low\().w = vrmpy(\from_low\().ub, \codes\().b); \whole\().w = vrmpy(\from\().ub, \codes\().b)
      .endif
    .endm

    // Eight inputs of every row; and of the block before, one row's offsets and totals.
    .macro eight row, packed, factors, totals, step, codes
      begin \row, v4, v8, v0, v1, r0
        v2.cur = vmem(%[weights]++#1); v3 = vand(v2, v20) }
      begin \row, v5, v9, v0, v1, r2
        v21.tmp = vmem(%[steps]+#0); v22 = vror(v21, %[steps]) }
      begin \row, v6, v10, v0, v1, r4
        \step = memw(%[steps]+#4)
        .if \row == 0
          v15.h = vshuffe(v11.h, v7.h)
        .elseif \row == 3
          dcfetch(%[steps]+#32)
        .endif
      }
      begin \row, v7, v11, v0, v1, r6
        v22 = vdelta(v22, %[first_half]); \step = combine(\step\().h, \step\().h) }
      .if \row < 3
        begin 1, v4, v8, v2, v3, r1
          v0.cur = vmem(%[weights]++#1); v1 = vand(v0, v20) }
        begin 1, v5, v9, v2, v3, r3
          r1:0 = memd(%[row0]++#8); r3:2 = memd(%[row1]++#8) }
        begin 1, v6, v10, v2, v3, r5
          \packed\().h = vadd(\packed\().h, v22.h); r5:4 = memd(%[row2]++#8) }
        begin 1, v7, v11, v2, v3, r7
          r7:6 = memd(%[row3]++#8); dcfetch(%[steps]+#32) }
        { \totals\().w += vmpy(\packed\().h, \factors\().h); %[steps] = add(%[steps], %[pitch])
          dcfetch(\codes+#56) }
      .else
        begin 1, v4, v8, v2, v3, r1
          v21 = vmem(%[weights]++#1); %[steps] = add(%[steps], %[back]) }
        begin 1, v5, v9, v2, v3, r3
          v8.w = vsub(v8.w, v4.w); dcfetch(\codes+#32) }
        begin 1, v6, v10, v2, v3, r5
          v9.w = vsub(v9.w, v5.w); \packed\().h = vadd(\packed\().h, v22.h) }
        begin 1, v7, v11, v2, v3, r7
          v10.w = vsub(v10.w, v6.w); v8.w = vasr(v8.w, %[four]) }
        { \totals\().w += vmpy(\packed\().h, \factors\().h); v11.w = vsub(v11.w, v7.w)
          v9.w = vasr(v9.w, %[four]) }:endloop0:endloop1
      .endif
    .endm

    { %[a] = #0; %[b] = #0 }
    { %[c] = #0; %[d] = #0 }
    { v20.b = vsplat(r1); v21 = #0 }
  )" HEXANE_CHUNKS R"(
  2:
    { v16.h = vmpy(v21.h, r8.h):<<1:rnd:sat; v0.cur = vmem(%[weights]++#1); v1 = vand(v0, v20); r1:0 = memd(%[row0]++#8) }
    { v17.h = vmpy(v21.h, r9.h):<<1:rnd:sat; v12.h = vshuffe(v8.h, v4.h); v10.w = vasr(v10.w, %[four]); r3:2 = memd(%[row1]++#8) }
    { v18.h = vmpy(v21.h, r10.h):<<1:rnd:sat; v13.h = vshuffe(v9.h, v5.h); v11.w = vasr(v11.w, %[four]); r5:4 = memd(%[row2]++#8) }
    { v19.h = vmpy(v21.h, r11.h):<<1:rnd:sat; v14.h = vshuffe(v10.h, v6.h); r7:6 = memd(%[row3]++#8) }
    eight 0, v12, v16, %[a], r8, %[row0]
    eight 1, v13, v17, %[b], r9, %[row1]
    eight 2, v14, v18, %[c], r10, %[row2]
    eight 3, v15, v19, %[d], r11, %[row3]

    { v16.h = vmpy(v21.h, r8.h):<<1:rnd:sat; v22.tmp = vmem(%[steps]+#0); v0 = vror(v22, %[steps]); %[steps] = add(%[steps], %[pitch]) }
    { v17.h = vmpy(v21.h, r9.h):<<1:rnd:sat; v22.tmp = vmem(%[steps]+#0); v1 = vror(v22, %[steps]); %[steps] = add(%[steps], %[pitch]) }
    { v18.h = vmpy(v21.h, r10.h):<<1:rnd:sat; v22.tmp = vmem(%[steps]+#0); v2 = vror(v22, %[steps]); %[steps] = add(%[steps], %[pitch]) }
    { v19.h = vmpy(v21.h, r11.h):<<1:rnd:sat; v22.tmp = vmem(%[steps]+#0); v3 = vror(v22, %[steps]); v10.w = vasr(v10.w, %[four]) }
    { v0 = vdelta(v0, %[first_half]); v12.h = vshuffe(v8.h, v4.h); v13.h = vshuffe(v9.h, v5.h); v11.w = vasr(v11.w, %[four]) }
    { v1 = vdelta(v1, %[first_half]); v12.h = vadd(v12.h, v0.h); v14.h = vshuffe(v10.h, v6.h); v15.h = vshuffe(v11.h, v7.h) }
    { v2 = vdelta(v2, %[first_half]); v13.h = vadd(v13.h, v1.h) }
    { %[a].w += vmpy(v12.h, v16.h); v3 = vdelta(v3, %[first_half]); v14.h = vadd(v14.h, v2.h) }
    { %[b].w += vmpy(v13.h, v17.h); v15.h = vadd(v15.h, v3.h) }
    { %[c].w += vmpy(v14.h, v18.h) }
    { %[d].w += vmpy(v15.h, v19.h) }
    .purgem begin
    .purgem eight
  )"
      : [a] "=&v"(totals[0]), [b] "=&v"(totals[1]), [c] "=&v"(totals[2]), [d] "=&v"(totals[3]), [row0] "+&r"(rows[0]),
        [row1] "+&r"(rows[1]), [row2] "+&r"(rows[2]), [row3] "+&r"(rows[3]), [steps] "+&r"(steps), "+&r"(nibble),
        HEXANE_CHUNK_OPERANDS
      : [pitch] "r"(pitch), [back] "r"(sizeof(int32_t) - 3 * pitch), [first_half] "v"(first_half), [four] "r"(4),
        HEXANE_CHUNK_INPUTS
      : "r9", "r10", "r11", "v20", "v21", "v22", HEXANE_CLOBBERS);
}

#undef HEXANE_CLOBBERS

}  // namespace hexane::kernels
