#include "dsp/hvx/words.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Spline;

// One term of every segment, for the even and the odd bytes of `segments`. vlut16 reads sixteen at a time.
template <uint32_t kBits>
[[gnu::always_inline]] inline HVX_VectorPair look_up(Vector table, Vector segments) {
  HVX_VectorPair terms = Q6_Wh_vlut16or_WhVbVhI(Q6_Wh_vlut16_VbVhI(segments, table, 0), segments, table, 1);
  if constexpr (kBits > Spline::kFewestBits)
    terms = Q6_Wh_vlut16or_WhVbVhI(Q6_Wh_vlut16or_WhVbVhI(terms, segments, table, 2), segments, table, 3);
  return terms;
}

template <uint32_t kBits>
void interpolate(const Spline& given, const Memory& memory, Share share) {
  const Spline command = given;  // or every store would have it read again
  Vector tables[Spline::kTerms];
#pragma unroll
  for (uint32_t term = 0; term < Spline::kTerms; ++term)
    tables[term] = Q6_Vh_vshuff_Vh(memory.at<Vector>(command.table)[term]);
  const Vector low = Q6_Vh_vsplat_R(command.low);
  const Vector high = Q6_Vh_vsplat_R(command.high);
  const Vector span = Q6_Vh_vsplat_R(command.high - command.low);
  const Vector within_segment = Q6_Vh_vsplat_R(0xffff >> kBits);
  const Vector sign = Q6_Vh_vsplat_R(0x8000);
  const uint32_t zoom = static_cast<uint8_t>(command.zoom) * 0x01010101U;
  const uint32_t stretch = static_cast<uint8_t>(command.stretch) * 0x01010101U;
  const uint32_t slope = command.slope * 0x10001U;
  const uint32_t input_high = command.input.high / kVectorBytes;
  const uint32_t output_high = command.output.high / kVectorBytes;

  const auto position_of = [&](Vector values) {
    return Q6_Vh_vmpyi_VhRb(Q6_Vuh_vmin_VuhVuh(Q6_Vuh_vsub_VuhVuh_sat(values, low), span), zoom);
  };
  const auto with_line = [&](Vector cubic, Vector values) {
    const HVX_VectorPair rise = Q6_Wuw_vmpy_VuhRuh(Q6_Vuh_vsub_VuhVuh_sat(values, high), slope);
    return Q6_Vuh_vadd_VuhVuh_sat(cubic ^ sign,
                                  Q6_Vuh_vasr_VwVwR_rnd_sat(Q6_V_hi_W(rise), Q6_V_lo_W(rise), command.slope_shift));
  };

  const auto along_line = [&](const Vector* __restrict input, Vector* __restrict output, uint32_t count) {
    for (uint32_t left = count; left > 0; --left, ++input, ++output) {
      const Vector even = Q6_Vb_vshuffe_VbVb(input[input_high], input[0]);
      const Vector odd = Q6_Vb_vshuffo_VbVb(input[input_high], input[0]);
      const Vector even_position = position_of(even);
      const Vector odd_position = position_of(odd);
      const Vector segments = Q6_Vub_vlsr_VubR(Q6_Vb_vshuffo_VbVb(odd_position, even_position), 8 - kBits);
      const Vector even_along = Q6_Vh_vmpyi_VhRb(even_position & within_segment, stretch);
      const Vector odd_along = Q6_Vh_vmpyi_VhRb(odd_position & within_segment, stretch);

      const HVX_VectorPair cubes = look_up<kBits>(tables[Spline::kTerms - 1], segments);
      Vector evens = Q6_V_lo_W(cubes);
      Vector odds = Q6_V_hi_W(cubes);
#pragma unroll
      for (uint32_t term = Spline::kTerms - 1; term-- > 0;) {
        const HVX_VectorPair terms = look_up<kBits>(tables[term], segments);
        evens = Q6_Vh_vadd_VhVh_sat(Q6_Vh_vmpy_VhVh_s1_rnd_sat(evens, even_along), Q6_V_lo_W(terms));
        odds = Q6_Vh_vadd_VhVh_sat(Q6_Vh_vmpy_VhVh_s1_rnd_sat(odds, odd_along), Q6_V_hi_W(terms));
      }
      evens = with_line(evens, even);
      odds = with_line(odds, odd);
      // With 8 bits of output, the high bytes land on the low ones.
      output[0] = Q6_Vb_vshuffe_VbVb(odds, evens);
      output[output_high] = Q6_Vb_vshuffo_VbVb(odds, evens);
    }
  };
  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    const uint8_t* input = command.input.line(memory, line) + begin;
    if (line + 1 < command.lines) prefetch_below(command.input, input, end - begin);
    along_line(reinterpret_cast<const Vector*>(input),
               reinterpret_cast<Vector*>(command.output.line(memory, line) + begin), (end - begin) / kVectorBytes);
  });
}

}  // namespace

void run(const Spline& command, const Memory& memory, Share share) {
  (command.bits == Spline::kFewestBits ? interpolate<Spline::kFewestBits>
                                       : interpolate<Spline::kMostBits>)(command, memory, share);
}

}  // namespace hexane::kernels
