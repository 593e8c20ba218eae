#include "dsp/hvx/accumulate.h"
#include "dsp/hvx/tail.h"
#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::Pack;
using wire::WideGemm;

// `multiply` makes the sums of one byte plane of the input and one of the weights.
template <uint32_t Count>
[[gnu::always_inline]] inline void combine_byte_planes(const WideGemm& command, const WideGemm::Filter& filter,
                                                       uint8_t* output, auto multiply) {
  Sums totals[Count];
#pragma unroll
  for (Sums& total : totals) each_channel([&](int c) { total.channel[c] = splat(filter.bias[c]); });

  const uint32_t byte_plane_size = WideGemm::byte_plane_size(command.depth);
  for (uint32_t i = 0; i < command.input.byte_planes(); ++i) {
    const uint8_t* weights = reinterpret_cast<const uint8_t*>(&filter) + kVectorBytes;
    for (uint32_t j = 0; j < command.weight_byte_planes; ++j, weights += byte_plane_size) {
      Sums sums[kTileVectors];
      multiply(sums, i, weights);
      each_channel([&](int c) {
        const Vector shift = splat(filter.shift(c, i + j));  // vasl goes right for a negative one
#pragma unroll
        for (uint32_t t = 0; t < Count; ++t) totals[t].channel[c] += Q6_Vw_vasl_VwVw(sums[t].channel[c], shift);
      });
    }
  }

  each_channel([&](int c) {
    const Scaler scale(filter.factor[c]);
#pragma unroll
    for (Sums& total : totals) total.channel[c] = scale(total.channel[c]);
  });
  const Writer write(command.output, command.floor);
#pragma unroll
  for (uint32_t t = 0; t < Count; ++t) write(output + t * kVectorBytes, totals[t]);
}

template <uint32_t Count>
void tile(const WideGemm& command, const WideGemm::Filter& filter, const uint8_t* input, uint8_t* output) {
  combine_byte_planes<Count>(
      command, filter, output,
      [&](Sums(&sums)[kTileVectors], uint32_t byte_plane, const uint8_t* weights) __attribute__((always_inline)) {
#pragma unroll
        for (uint32_t t = 0; t < kTileVectors; ++t) sums[t] = t < Count ? Sums::all(Q6_V_vzero()) : unused_sums();
        accumulate<Count>(sums, reinterpret_cast<const Vector*>(input + byte_plane * command.input.high),
                          command.input.pitch / kVectorBytes, weights, command.depth);
      });
}

[[gnu::noinline]] void write_tail(const WideGemm& command, const WideGemm::Filter& filter, const uint8_t* input,
                                  uint8_t* output, TailPixels (&tails)[2]) {
  combine_byte_planes<1>(
      command, filter, output, [&](Sums(&sums)[kTileVectors], uint32_t byte_plane, const uint8_t* weights) {
        tails[byte_plane].gather(reinterpret_cast<const Vector*>(input + byte_plane * command.input.high),
                                 command.input.pitch / kVectorBytes, command.depth);
        sums[0] = tails[byte_plane].multiply(weights, command.depth, command.tail.pixels);
      });
}

// Interleaves four rows, a step at a time, as signed bytes. Adds them up on the way.
void pack_byte_plane(const Pack& command, const Vector* const (&rows)[kPlaneChannels], uint32_t offset, Vector* output,
                     Sums& sums) {
  const Vector* const end = output + WideGemm::byte_plane_size(command.depth()) / kVectorBytes;
  for (uint32_t done = 0; done < command.length; done += kVectorBytes, ++offset) {
    const Mask real = Q6_Q_vsetq2_R(min(command.length - done, kVectorBytes));
    Vector weights[kPlaneChannels];
    each_channel([&](int c) {
      weights[c] = Q6_V_vand_QV(real, rows[c][offset] ^ splat(0x80808080));
      sums.channel[c] = Q6_Vw_vrmpyacc_VwVubVb(sums.channel[c], splat(0x01010101), weights[c]);
    });
    interleave(weights, kPlaneChannels);
    each_channel([&](int c) {
      if (output < end) *output++ = weights[c];
    });
  }
}

}  // namespace

void run(const WideGemm& command, const Memory& memory, Share share) {
  constexpr uint32_t kTileBytes = kTileVectors * kVectorBytes;
  const uint32_t planes = command.groups * command.group_planes;
  const uint32_t filter_bytes = command.filter_bytes();
  const uint32_t whole = command.vectors - (command.tail.pixels != 0);
  const uint32_t tiles = wire::ceil_div(command.vectors, kTileVectors);
  TailPixels tails[2];
  // Shares are cut in tiles, which for_each_part takes for vectors.
  for_each_part(share, planes, tiles, [&](uint32_t plane, uint32_t begin, uint32_t end) {
    const uint8_t* bytes = memory.at(command.filters) + plane * filter_bytes;
    if (plane + 1 < planes) prefetch(bytes + filter_bytes, filter_bytes);
    const auto& filter = *reinterpret_cast<const WideGemm::Filter*>(bytes);
    const uint8_t* input =
        command.input.line(memory, command.groups == 1 ? 0 : plane / command.group_planes * command.depth);
    uint8_t* output = command.output.line(memory, plane);
    for (uint32_t offset = begin * kTileVectors; offset < min(end * kTileVectors, whole * kVectorBytes);
         offset += kTileBytes) {
      const uint32_t left = whole - offset / kVectorBytes;
      (left >= 4   ? tile<4>
       : left == 3 ? tile<3>
       : left == 2 ? tile<2>
                   : tile<1>)(command, filter, input + offset, output + offset);
    }
    if (whole < command.vectors && end == tiles * kVectorBytes)
      write_tail(command, filter, input + whole * kVectorBytes, output + whole * kVectorBytes, tails);
  });
}

void run(const Pack& command, const Memory& memory, Share share) {
  const uint32_t group_planes = command.group_planes();
  const uint32_t filter_bytes = command.filter_bytes();
  const uint32_t byte_plane_vectors = WideGemm::byte_plane_size(command.depth()) / kVectorBytes;
  const auto [begin, end] = share.of(command.groups * group_planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const uint32_t group = plane / group_planes;
    const Vector* rows[kPlaneChannels];
    each_channel([&](int c) {
      const uint32_t row = command.row(group, (plane - group * group_planes) * kPlaneChannels + c);
      rows[c] = reinterpret_cast<const Vector*>(command.input.line(memory, row));
    });

    auto* filter = reinterpret_cast<Vector*>(memory.at(command.output) + plane * filter_bytes);
    Sums sums = Sums::all(Q6_V_vzero());
    for (uint32_t byte_plane = command.input.byte_planes(); byte_plane-- > 0;) {
      each_channel([&](int c) { sums.channel[c] <<= 8; });
      pack_byte_plane(command, rows, byte_plane * command.input.high / kVectorBytes,
                      filter + 1 + byte_plane * byte_plane_vectors, sums);
    }
    // Every fourth lane belongs to one channel.
    interleave(sums.channel, kPlaneChannels);
    Vector total = sums.channel[0] + sums.channel[1] + sums.channel[2] + sums.channel[3];
#pragma unroll
    for (uint32_t bytes = wire::Gemm::kStepBytes; bytes < kVectorBytes; bytes *= 2) total += Q6_V_vror_VR(total, bytes);
    each_channel([&](int c) {
      command.describe(*reinterpret_cast<WideGemm::Filter*>(filter), c, Q6_R_vextract_VR(total, c * sizeof(int32_t)));
    });
  }
}

}  // namespace hexane::kernels
