// A step reads two lines: the byte planes of one tap, or two taps of 8 bits. It shuffles those into halfwords, so that
// each multiplication serves both. An offset's low bits are lost on a load, and are all that valign reads.
#include "dsp/hvx/runs.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::WideDepthwise;

struct alignas(8) LinePair {
  uint32_t first;
  uint32_t second;
};

// Returns how many steps there are.
uint32_t list_steps(const WideDepthwise& command, LinePair* steps) {
  auto* next = reinterpret_cast<uint32_t*>(steps);
  for (uint32_t row = 0, phase = 0, along = 0; row < command.rows; ++row) {
#pragma nounroll
    for (uint32_t column = 0; column < command.columns; ++column) {
      const uint32_t offset = (phase * command.columns + column) * command.input.pitch + along;
      *next++ = offset;
      if (command.input.high != 0) *next++ = offset + command.input.high;
    }
    if (++phase < command.phases) continue;
    phase = 0;
    along += command.row_pixels * kPlaneChannels;
  }
  next[0] = next[-1];
  return (next + 1 - reinterpret_cast<uint32_t*>(steps)) / 2;
}

// A step takes two packets for each vector and three more, of which clang would make twice as many. It aligns its own
// lines while it multiplies those of the step before, so the first has weights of zero.
//
//   v0-15   the sums, of channels 0, 2, 1 and 3    v24-27  as loaded          r1:0  the lines
//   v16-23  the even and odd channels of each      v29:28  16-bit weights     r9:6  weights
template <uint32_t Count, bool kIsWide>
[[gnu::always_inline]] inline void accumulate_taps(Sums (&sums)[kTileVectors], const uint8_t* input,
                                                   const LinePair* steps, uint32_t count, const void* weights) {
#define HEXANE_BIND(t, a, b, c, d)                        \
  register Vector first##t asm(#a) = sums[t].channel[0];  \
  register Vector third##t asm(#b) = sums[t].channel[2];  \
  register Vector second##t asm(#c) = sums[t].channel[1]; \
  register Vector fourth##t asm(#d) = sums[t].channel[3]
#define HEXANE_SUMS(t) "+v"(first##t), "+v"(second##t), "+v"(third##t), "+v"(fourth##t)
  HEXANE_BIND(0, v0, v1, v2, v3);
  HEXANE_BIND(1, v4, v5, v6, v7);
  HEXANE_BIND(2, v8, v9, v10, v11);
  HEXANE_BIND(3, v12, v13, v14, v15);
  asm volatile(
      R"(
    .macro shuffle t, odd, even
      .if \t < %[count]
        v\odd\():\even\().b = vshuffoe(v\odd\().b, v\even\().b)
      .endif
    .endm
    .macro weigh vector, word, pair
      .if %[is_wide]
        \vector = vsplat(\word)
      .else
        if (p3) \pair = memd(%[weights]++#8)
      .endif
    .endm
    .macro multiply high, low, values, vector, first, second
      .if %[is_wide]
        v\high\():\low\().w += vmpy(\vector\().h, v\values\().uh)
      .else
        v\low\().w += vrmpy(v\values\().ub, \first\().b)
        v\high\().w += vrmpy(v\values\().ub, \second\().b)
      .endif
    .endm
    .macro vector loads, t, s0, s1, s2, s3, even, odd, new_even, old_even, new_odd, old_odd
      .if \t < %[count]
      { multiply \s1, \s0, \even, v28, r6, r8
        .if \loads
          \new_even\().cur = vmem(r0+#(\t + 1)); v\even = valign(\new_even, \old_even, r0)
          .if %[is_wide] && \t == 0
            r7:6 = memd(%[weights]++#8)
          .endif
        .endif
      }
      { multiply \s3, \s2, \odd, v29, r7, r9
        .if \loads
          \new_odd\().cur = vmem(r1+#(\t + 1)); v\odd = valign(\new_odd, \old_odd, r1)
        .endif
      .if \loads && \t == %[count] - 1
      }:endloop0
      .else
      }
      .endif
      .endif
    .endm
    .macro vectors loads
      vector \loads, 0, 0, 1, 2, 3, 16, 17, v25, v24, v27, v26
      vector \loads, 1, 4, 5, 6, 7, 18, 19, v24, v25, v26, v27
      vector \loads, 2, 8, 9, 10, 11, 20, 21, v25, v24, v27, v26
      vector \loads, 3, 12, 13, 14, 15, 22, 23, v24, v25, v26, v27
    .endm

    { p3 = sp1loop0(1f, %[repeats]); r3:2 = memd(%[steps]++#8); r7:6 = #0; r9:8 = #0 }
  1:
    { r1:0 = vaddw(r3:2, %[input]); r3:2 = memd(%[steps]++#8)
      shuffle 0, 17, 16
      shuffle 1, 19, 18
    }
    { v24 = vmem(r0+#0)
      weigh v28, r6, r7:6
      shuffle 2, 21, 20
    }
    { v26 = vmem(r1+#0)
      weigh v29, r7, r9:8
      shuffle 3, 23, 22
    }
    vectors 1

    { shuffle 0, 17, 16
      .if %[is_wide]
        v28 = vsplat(r6); v29 = vsplat(r7)
      .else
        r7:6 = memd(%[weights]+#0); r9:8 = memd(%[weights]+#8)
      .endif
    }
    .if %[count] > 1
    { shuffle 1, 19, 18
      shuffle 2, 21, 20
    }
    .endif
    .if %[count] > 3
    { shuffle 3, 23, 22
    }
    .endif
    vectors 0

    .purgem shuffle
    .purgem weigh
    .purgem multiply
    .purgem vector
    .purgem vectors
  )"
      : HEXANE_SUMS(0), HEXANE_SUMS(1), HEXANE_SUMS(2), HEXANE_SUMS(3), [steps] "+&r"(steps), [weights] "+&r"(weights)
      : [input] "r"(reinterpret_cast<uintptr_t>(input) * 0x100000001ULL), [repeats] "r"(count), [count] "n"(Count),
        [is_wide] "n"(kIsWide ? 1 : 0)
      : "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "r0", "r1",
        "r2", "r3", "r6", "r7", "r8", "r9", "p3", "lc0", "sa0", "usr", "memory");
  sums[0] = {{first0, second0, third0, fourth0}};
  sums[1] = {{first1, second1, third1, fourth1}};
  sums[2] = {{first2, second2, third2, fourth2}};
  sums[3] = {{first3, second3, third3, fourth3}};
#undef HEXANE_BIND
#undef HEXANE_SUMS
}

// `Rest` vectors follow the whole tiles.
template <uint32_t Rest, bool kIsWide>
void convolve(const WideDepthwise& given, const Memory& memory, PlaneRun run, const LinePair* steps, uint32_t count) {
  const WideDepthwise command = given;  // or every store would have it read again
  const Writer write(command.output, command.floor);
  const uint32_t filter_bytes = command.filter_bytes();
  const uint32_t input_pitch = command.plane_lines() * command.input.pitch;
  const uint8_t* filters = memory.at(command.filters) + run.plane * filter_bytes;
  const uint8_t* input = memory.at(command.input.start) + run.plane * input_pitch + run.vector * kVectorBytes;
  uint8_t* output = command.output.line(memory, run.plane) + run.vector * kVectorBytes;
  prefetch(filters, run.planes * filter_bytes);

#pragma nounroll
  for (; run.planes > 0; --run.planes, filters += filter_bytes, input += input_pitch, output += command.output.pitch) {
    const auto* filter = static_cast<const WideDepthwise::Filter*>(__builtin_assume_aligned(filters, 16));
    const auto tile = [&]<uint32_t Count>(uint32_t offset) __attribute__((always_inline)) {
      Sums bias;
      each_channel([&](int c) { bias.channel[c] = splat(filter->bias[c]); });
      Sums sums[kTileVectors];
#pragma unroll
      for (uint32_t t = 0; t < kTileVectors; ++t) sums[t] = t < Count ? bias : unused_sums();
      accumulate_taps<Count, kIsWide>(sums, input + offset, steps, count, filter + 1);
      Sums mantissas;
      each_channel([&](int c) { mantissas.channel[c] = splat(filter->mantissa[c]); });
#pragma unroll
      for (uint32_t t = 0; t < Count; ++t) {
        each_channel([&](int c) {
          sums[t].channel[c] = times(Q6_Vw_vasl_VwR(sums[t].channel[c], command.boost), mantissas.channel[c]);
        });
        write(output + offset + t * kVectorBytes, sums[t]);
      }
    };
    uint32_t offset = 0;
#pragma nounroll
    for (uint32_t left = run.vectors / kTileVectors; left > 0; --left, offset += kTileVectors * kVectorBytes)
      tile.template operator()<kTileVectors>(offset);
    if constexpr (Rest > 0) tile.template operator()<Rest>(offset);
  }
}

template <bool kIsWide>
constexpr decltype(&convolve<0, kIsWide>) kWideConvolvers[kTileVectors] = {convolve<0, kIsWide>, convolve<1, kIsWide>,
                                                                           convolve<2, kIsWide>, convolve<3, kIsWide>};

}  // namespace

void run(const WideDepthwise& command, const Memory& memory, Share share) {
  LinePair steps[WideDepthwise::kMaxTaps + 1];
  const uint32_t count = list_steps(command, steps);
  for_each_run(share, 1, command.planes, command.vectors, [&](PlaneRun run) {
    const auto& convolvers = command.input.high != 0 ? kWideConvolvers<true> : kWideConvolvers<false>;
    convolvers[run.vectors % kTileVectors](command, memory, run, steps, count);
  });
}

}  // namespace hexane::kernels
