#include "dsp/hvx/words.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Lut;

// 256 bytes, in the order that vlut32 reads them.
class Bytes {
 public:
  explicit Bytes(const uint8_t* bytes)
      : first_(Q6_Vb_vshuff_Vb(reinterpret_cast<const Vector*>(bytes)[0])),
        second_(Q6_Vb_vshuff_Vb(reinterpret_cast<const Vector*>(bytes)[1])) {}

  [[gnu::always_inline]] Vector operator[](Vector indices) const {
    Vector low = Q6_Vb_vlut32_VbVbI(indices, first_, 0);
    Vector high = Q6_Vb_vlut32_VbVbI(indices, second_, 4);
    low = Q6_Vb_vlut32or_VbVbVbI(low, indices, first_, 1);
    high = Q6_Vb_vlut32or_VbVbVbI(high, indices, second_, 5);
    low = Q6_Vb_vlut32or_VbVbVbI(low, indices, first_, 2);
    high = Q6_Vb_vlut32or_VbVbVbI(high, indices, second_, 6);
    return Q6_Vb_vlut32or_VbVbVbI(low, indices, first_, 3) | Q6_Vb_vlut32or_VbVbVbI(high, indices, second_, 7);
  }

 private:
  Vector first_;
  Vector second_;
};

// start * (256 - along) + end * along, for even bytes and for odd ones. It cannot overflow 16 bits.
[[gnu::always_inline]] inline HVX_VectorPair between(Vector start, Vector end, Vector along) {
  return Q6_Wuh_vmpyacc_WuhVubVub(Q6_Wuh_vmpyacc_WuhVubVub(Q6_Wuh_vzxt_Vub(start), start, ~along), end, along);
}

}  // namespace

void run(const Lut& command, const Memory& memory, Share share) {
  const Lut::Segments& segments = *memory.at<Lut::Segments>(command.segments);
  const Bytes low_starts(segments.starts[0]);
  const Bytes high_starts(segments.starts[1]);
  const Bytes low_ends(segments.ends[0]);
  const Bytes high_ends(segments.ends[1]);
  const Vector origin = Q6_Vh_vsplat_R(command.origin);
  const Vector beyond = Q6_Vb_vsplat_R(0xff00 >> command.zoom);  // in the high byte of a distance from the origin
  const uint32_t zoom = command.zoom;
  const uint32_t input_high = command.input.high / kVectorBytes;
  const uint32_t output_high = command.output.high / kVectorBytes;

  // With 8 bits of output, the high bytes land on the low ones.
  const auto interpolate = [&](const Vector* input, Vector* output) {
    const Vector even = Q6_Vh_vsub_VhVh(Q6_Vb_vshuffe_VbVb(input[input_high], input[0]), origin);
    const Vector odd = Q6_Vh_vsub_VhVh(Q6_Vb_vshuffo_VbVb(input[input_high], input[0]), origin);
    const Mask inside = Q6_Q_vcmp_eq_VbVb(Q6_Vb_vshuffo_VbVb(odd, even) & beyond, Q6_V_vzero());
    const Vector index = Q6_Vb_vshuffo_VbVb(Q6_Vh_vasl_VhR(odd, zoom), Q6_Vh_vasl_VhR(even, zoom));
    const Vector along = Q6_Vb_vshuffe_VbVb(Q6_Vh_vasl_VhR(odd, zoom), Q6_Vh_vasl_VhR(even, zoom));

    const HVX_VectorPair fine = between(low_starts[index], low_ends[index], along);
    const HVX_VectorPair coarse = between(high_starts[index], high_ends[index], along);
    const auto total = [](Vector high, Vector low) {
      return Q6_Vh_vadd_VhVh(high, Q6_Vuh_vlsr_VuhR(Q6_Vh_vadd_VhVh(low, Q6_Vh_vsplat_R(128)), 8));
    };
    const Vector evens = total(Q6_V_lo_W(coarse), Q6_V_lo_W(fine));
    const Vector odds = total(Q6_V_hi_W(coarse), Q6_V_hi_W(fine));
    Q6_vmem_QRIV(inside, output, Q6_Vb_vshuffe_VbVb(odds, evens));
    Q6_vmem_QRIV(inside, output + output_high, Q6_Vb_vshuffo_VbVb(odds, evens));
  };

  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    const auto* input = reinterpret_cast<const Vector*>(command.input.line(memory, line) + begin);
    auto* __restrict output = reinterpret_cast<Vector*>(command.output.line(memory, line) + begin);
    const uint32_t count = (end - begin) / kVectorBytes;
    if (line + 1 < command.lines) prefetch_below(command.input, reinterpret_cast<const uint8_t*>(input), end - begin);
    if (input_high != 0) {
      for (uint32_t i = 0; i < count; ++i) interpolate(input + i, output + i);
      return;
    }
    for (uint32_t i = 0; i < count && output_high != 0; ++i) output[i] = low_starts[input[i]];
    for (uint32_t i = 0; i < count; ++i) output[output_high + i] = high_starts[input[i]];
  });
}

}  // namespace hexane::kernels
