// The inner loop of every matrix product.
//
// Pixels are the vector operand of vrmpy and weights the scalar one. So activations can stay in VTCM, which scalar
// loads read slowly, weights stream once from DDR through the caches, and no sum needs a sign correction.
#pragma once

#include "dsp/hvx/runs.h"

namespace hexane::kernels {

// Adds `depth` steps to the sums of `Count` pixel vectors, at two vrmpy in every packet, which is the machine's limit.
// Clang's own schedule takes 11 packets for these 8. Each register is reloaded in the packet that last reads it, half a
// step before its next use; the final step is peeled so that nothing is loaded from beyond the operands.
//
// With two byte planes, the second half of the vectors are the first half's high bytes, `high` further on.
template <uint32_t Count, uint32_t BytePlanes = 1>
[[gnu::always_inline]] inline void accumulate(Sums (&sums)[kTileVectors], const Vector* pixels, uint32_t pitch,
                                              const void* weights, uint32_t depth, uint32_t high = 0) {
  const Vector* last = pixels + Count / BytePlanes - 1;
  const Vector* last_high = last + high;
  if constexpr (BytePlanes == 1) asm("" : "=r"(last_high));
#define HEXANE_SUMS(t)                                                                               \
  [a##t] "+v"(sums[t].channel[0]), [b##t] "+v"(sums[t].channel[1]), [c##t] "+v"(sums[t].channel[2]), \
      [d##t] "+v"(sums[t].channel[3])
  asm volatile(
      R"(
    .macro load_from x, pointer, t
      .if \t == %[run] - 1
        \x = vmem(\pointer++m0)
      .else
        \x = vmem(\pointer+#(\t + 1 - %[run]))
      .endif
    .endm
    .macro load_pixels x, t
      .if \t < %[run]
        load_from \x, %[last], \t
      .else
        load_from \x, %[last_high], (\t-%[run])
      .endif
    .endm
    .macro multiply first, second, x, t, half, reload
      .if \t < %[count]
      {
        .if \half == 0
          \first\().w += vrmpy(\x\().ub, r6.b)
          \second\().w += vrmpy(\x\().ub, r7.b)
          .if \reload && \t == 0
            dcfetch(%[weights]+#128)
          .endif
          .if \reload && \t == %[count] - 1
            r7:6 = memd(%[weights]++#8)
          .endif
        .else
          \first\().w += vrmpy(\x\().ub, r8.b)
          \second\().w += vrmpy(\x\().ub, r9.b)
          .if \reload
            load_pixels \x, \t
          .endif
          .if \reload && \t == %[count] - 1
            r9:8 = memd(%[weights]++#8)
          .endif
        .endif
      .if \reload && \half && \t == %[count] - 1
      }:endloop0
      .else
      }
      .endif
      .endif
    .endm
    .macro step reload
      multiply %[a0], %[b0], v0, 0, 0, \reload
      multiply %[a1], %[b1], v1, 1, 0, \reload
      multiply %[a2], %[b2], v2, 2, 0, \reload
      multiply %[a3], %[b3], v3, 3, 0, \reload
      multiply %[c0], %[d0], v0, 0, 1, \reload
      multiply %[c1], %[d1], v1, 1, 1, \reload
      multiply %[c2], %[d2], v2, 2, 1, \reload
      multiply %[c3], %[d3], v3, 3, 1, \reload
    .endm

    { m0 = %[pitch]; r7:6 = memd(%[weights]++#8); p0 = cmp.eq(%[repeats], #0) }
    { loop0(1f, %[repeats]); r9:8 = memd(%[weights]++#8); load_pixels v0, 0
    }
    .irp t, 1, 2
      .if \t < %[count] - 1
        load_pixels v\t, \t
      .endif
    .endr
    {
    .irp t, 1, 2, 3
      .if \t == %[count] - 1
        load_pixels v\t, \t
      .endif
    .endr
      if (p0) jump:nt 2f
    }
  1:
    step 1
  2:
    step 0

    .purgem load_from
    .purgem load_pixels
    .purgem multiply
    .purgem step
  )"
      : HEXANE_SUMS(0), HEXANE_SUMS(1), HEXANE_SUMS(2),
        HEXANE_SUMS(3), [last] "+&r"(last), [last_high] "+&r"(last_high), [weights] "+&r"(weights)
      : [pitch] "r"(pitch * kVectorBytes), [repeats] "r"(depth - 1), [count] "n"(Count), [run] "n"(Count / BytePlanes)
      : "v0", "v1", "v2", "v3", "r6", "r7", "r8", "r9", "p0", "m0", "lc0", "sa0", "memory");
#undef HEXANE_SUMS
}

}  // namespace hexane::kernels
