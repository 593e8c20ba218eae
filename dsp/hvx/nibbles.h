// The inner loop of BlockProduct for 4-bit weights. It is scheduled by hand: clang's takes a quarter more packets.
#pragma once

#include "dsp/hvx/vector.h"
#include "dsp/wire/decoder.h"

namespace hexane::kernels {

// One row's progress through a tile.
struct Progress {
  const uint8_t* bytes;
  const int32_t* steps;
  Vector low;
  Vector high;
};

// While a chunk of blocks is multiplied, the next is fetched into L2; or, at the end of the matrix, its last vectors.
struct Lookahead {
  static constexpr uint32_t kBlocks = 8;
  uint32_t distance;  // in bytes
  uint64_t box;
  const Vector* last;
};

// Adds whole groups of blocks to the totals of one or two rows, and moves the pointers on.
//
// A stage multiplies one block by one row: each byte whole and as its low nibble, whose sums differ by 16 times the
// high nibble's. Meanwhile it packs the sums of the stage before into 16 bits, and scales those of the one before that,
// so two stages without multiplies drain the loop. No multiply or shift directly follows the making of its input. A
// stage takes 12 packets, and 13 if it both loads the weights, as the first row's does, and closes a group.
//
//   v0-7   weights            v16, v17  sums           v20  nibble mask   v22-25    each row's group
//   v8-15  their low nibbles  v18       packed sums    v21  scales        v26, v27  each row's step
//   r0-7   codes              v19       their offset   r8   step, offset  (with one row, v27 has the next scales)
template <uint32_t kRows, uint32_t kGroup>
[[gnu::always_inline]] inline void add_nibbles(const Vector*& weights, Progress (&rows)[kRows], uint32_t groups,
                                               const Lookahead& ahead) {
  Progress unused{};
  Progress& other = kRows == 2 ? rows[kRows - 1] : unused;
  register Vector first_low asm("v28") = rows[0].low;
  register Vector first_high asm("v29") = rows[0].high;
  register Vector other_low asm("v30") = other.low;
  register Vector other_high asm("v31") = other.high;
  asm volatile(R"(
    .macro multiply loads, whole, low, codes, next, next_low
    { .if \loads
        \next\().cur = vmem(%[weights]++#1); \next_low = vand(\next, v20)
      .endif
      .ifc \whole,v0
        v16.w = vrmpy(\low\().ub, \codes\().b); v17.w = vrmpy(\whole\().ub, \codes\().b)
      .else
        v16.w += vrmpy(\low\().ub, \codes\().b); v17.w += vrmpy(\whole\().ub, \codes\().b)
      .endif
    }
    .endm

    .macro stage runs, row, bytes, steps, group, low, high, step, other_step, low_total, high_total
      .set .Lloads, \runs && (\row == 0)
      .set .Lplace, (.Lblock + 4 - 2 / %[rows]) %% %[group]
      .set .Lcloses, .Lplace == %[group] - 1
      .set .Lroomy, (%[rows] == 2) && (.Lloads == 0)
    { v18.w = vsub(v17.w, v16.w)
      .if .Lplace == 0
        \group\().w = vmpy(v18.h, v21.h)
      .else
        \group\().w += vmpy(v18.h, v21.h)
      .endif
      .if .Lloads
        v0 = vmem(%[weights]++#1)
      .endif
      .if \runs
        r1:0 = memd(\bytes++#8)
      .endif
    }
    { v19.h = vsplat(r8)
      .if .Lloads
        v8 = vand(v0, v20); v1 = vmem(%[weights]++#1)
      .endif
      .if .Lroomy
        \other_step = vsplat(r8)
      .endif
      .if \runs
        r3:2 = memd(\bytes++#8)
      .endif
    }
    { v18.w = vasr(v18.w, %[four])
      .if .Lcloses
        \low\().w = vmpyo(\low\().w, \step\().h):<<1:rnd:sat
      .endif
      .if .Lloads
        v9 = vand(v1, v20)
      .endif
      .if \runs
        r5:4 = memd(\bytes++#8)
      .endif
    }
    { v18.h = vshuffe(v18.h, v16.h)
      .if .Lcloses
        \high\().w = vmpyo(\high\().w, \step\().h):<<1:rnd:sat
      .endif
      .if %[rows] == 1
        v21 = v27
      .endif
      .if \runs
        r7:6 = memd(\bytes++#8)
      .endif
    }
      .if \runs
        multiply .Lloads, v0, v8, r0, v2, v10
        multiply .Lloads, v1, v9, r1, v3, v11
        multiply .Lloads, v2, v10, r2, v4, v12
        multiply .Lloads, v3, v11, r3, v5, v13
        multiply .Lloads, v4, v12, r4, v6, v14
    { v16.w += vrmpy(v13.ub, r5.b); v17.w += vrmpy(v5.ub, r5.b)
        .if .Lloads
          v7.cur = vmem(%[weights]++#1); v15 = vand(v7, v20)
        .elseif .Lcloses
          \low_total\().w = vadd(\low_total\().w, \low\().w); \high_total\().w = vadd(\high_total\().w, \high\().w)
        .endif
    }
      .endif
      .if .Lcloses && (.Lloads || (\runs == 0))
    { \low_total\().w = vadd(\low_total\().w, \low\().w); \high_total\().w = vadd(\high_total\().w, \high\().w)
        .if .Lroomy == 0
          \other_step = vsplat(r8)
        .endif
        .if \runs == 0
          v18.h = vadd(v18.h, v19.h)
        .endif
    }
      .elseif \runs == 0
    { v18.h = vadd(v18.h, v19.h) }
      .endif
      .if \runs
    { v16.w += vrmpy(v14.ub, r6.b); v17.w += vrmpy(v6.ub, r6.b); v18.h = vadd(v18.h, v19.h)
        .if %[rows] == 1
          v27 = vmem(%[weights]++#1)
        .elseif \row == 1
          v21 = vmem(%[weights]++#1)
        .endif
    }
    { v16.w += vrmpy(v15.ub, r7.b); v17.w += vrmpy(v7.ub, r7.b); r8 = memw(\steps++#4)
        .if (.Lblock < %[group] - 1) || (\row < %[rows] - 1)
    }
        .else
    }:endloop0
        .endif
      .endif
    .endm

    .macro blocks runs, count
      .set .Lblock, 0
      .rept \count
        .if %[rows] == 1
          stage \runs, 0, %[bytes], %[steps], v23:22, v22, v23, v26, v26, v28, v29
        .else
          stage \runs, 0, %[bytes], %[steps], v23:22, v22, v23, v26, v27, v28, v29
          stage \runs, 1, %[other_bytes], %[other_steps], v25:24, v24, v25, v27, v26, v30, v31
        .endif
        .set .Lblock, .Lblock + 1
      .endr
    .endm

    { v20 = vsplat(%[nibbles]); v21 = #0; v22 = #0; v23 = #0 }
    { v24 = #0; v25 = #0; v27 = #0 }
  1:
    { r0 = minu(%[groups], %[chunk]); r1 = add(%[weights], %[distance]) }
    { %[groups] = sub(%[groups], r0); r1 = minu(r1, %[last]); loop0(2f, r0) }
    { p0 = cmp.gtu(%[groups], #0); l2fetch(r1, %[box]) }
  2:
    blocks 1, %[group]
    { if (p0) jump:t 1b }
    blocks 0, 2 / %[rows]
    .purgem multiply
    .purgem stage
    .purgem blocks
  )"
               : [weights] "+&r"(weights), [groups] "+&r"(groups), [bytes] "+&r"(rows[0].bytes),
                 [steps] "+&r"(rows[0].steps), [other_bytes] "+&r"(other.bytes), [other_steps] "+&r"(other.steps),
                 "+v"(first_low), "+v"(first_high), "+v"(other_low), "+v"(other_high)
               : [rows] "i"(kRows), [group] "i"(kGroup), [four] "r"(4), [nibbles] "r"(0x0f0f0f0f),
                 [chunk] "r"(Lookahead::kBlocks / kGroup), [distance] "r"(ahead.distance), [box] "r"(ahead.box),
                 [last] "r"(ahead.last)
               : "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "p0", "lc0", "sa0", "v0", "v1", "v2", "v3", "v4",
                 "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19",
                 "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "memory");
  rows[0].low = first_low;
  rows[0].high = first_high;
  other.low = other_low;
  other.high = other_high;
}

}  // namespace hexane::kernels
