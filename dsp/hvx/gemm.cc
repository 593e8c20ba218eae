#include "dsp/hvx/accumulate.h"
#include "dsp/hvx/tail.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Gemm;

// Computes one output plane, a tile at a time.
class PlaneWriter {
 public:
  PlaneWriter(const Gemm& command, const Gemm::Filter& filter)
      : command_(command), filter_(filter), narrow_(command.range) {
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      bias_.channel[c] = splat(filter.bias[c]);
      scales_.channel[c] = splat(filter.scale[c].word);
      shifts_[c] = filter.scale[c].shift();
      boosted_ |= filter.scale[c].boost();
    }
  }

  [[gnu::always_inline]] void write(const Vector* input, Vector* output, uint32_t vectors) const {
    for (; vectors >= kTileVectors; vectors -= kTileVectors, input += kTileVectors, output += kTileVectors) {
      tile<kTileVectors>(input, output);
    }
    if (vectors == 3) tile<3>(input, output);
    if (vectors == 2) tile<2>(input, output);
    if (vectors == 1) tile<1>(input, output);
  }

  [[gnu::always_inline]] void write(const Sums& products, Vector* output) const {
    Sums sums[kTileVectors];
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) sums[0].channel[c] = products.channel[c] + bias_.channel[c];
    requantise<1>(sums, output);
  }

 private:
  template <uint32_t Count>
  [[gnu::always_inline]] void tile(const Vector* input, Vector* output) const {
    Sums sums[kTileVectors];
#pragma unroll
    for (uint32_t t = 0; t < kTileVectors; ++t) sums[t] = t < Count ? bias_ : unused_sums();
    accumulate<Count>(sums, input, command_.input.pitch, &filter_ + 1, command_.depth);
    requantise<Count>(sums, output);
  }

  template <uint32_t Count>
  [[gnu::always_inline]] void requantise(Sums (&sums)[kTileVectors], Vector* output) const {
    if (boosted_ != 0) [[unlikely]] {
#pragma unroll
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
#pragma nounroll
        for (uint32_t left = filter_.scale[c].boost(); left > 0; --left) {
#pragma unroll
          for (uint32_t t = 0; t < Count; ++t) {
            sums[t].channel[c] = Q6_Vw_vadd_VwVw_sat(sums[t].channel[c], sums[t].channel[c]);
          }
        }
      }
    }
#pragma unroll
    for (uint32_t t = 0; t < Count; ++t) {
#pragma unroll
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        Vector& sum = sums[t].channel[c];
        sum = Q6_Vw_vasr_VwR(Q6_Vw_vmpyo_VwVh_s1_sat(sum, scales_.channel[c]), shifts_[c]);
      }
      output[t] = narrow_(sums[t]);
    }
  }

  const Gemm command_;
  const Gemm::Filter& filter_;
  Narrower narrow_;
  Sums bias_;
  Sums scales_;
  uint32_t shifts_[kPlaneChannels];
  uint32_t boosted_ = 0;
};

}  // namespace

void run(const Gemm& command, const Memory& memory, Share share) {
  // A share is a run of tiles in plane order, so that threads read different weights wherever there are enough.
  const uint32_t tiles = wire::ceil_div(command.vectors, kTileVectors);
  const auto [begin, end] = share.of(command.groups * command.group_planes * tiles);
  const uint32_t first_plane = begin / tiles;
  const uint32_t filter_bytes = command.filter_bytes();

  const uint8_t* filter = memory.at(command.filters) + first_plane * filter_bytes;
  const Vector* input =
      memory.at<Vector>(command.input.start) + first_plane / command.group_planes * command.depth * command.input.pitch;
  Vector* output = memory.at<Vector>(command.output.start) + first_plane * command.output.pitch;
  uint32_t plane_in_group = first_plane % command.group_planes;
  uint32_t tile = begin % tiles;
  TailPixels tail;
  if (begin < end) prefetch(filter, filter_bytes);

  for (uint32_t left = end - begin; left > 0; tile = 0) {
    const uint32_t count = min(left, tiles - tile);
    left -= count;
    if (left > 0) prefetch(filter + filter_bytes, filter_bytes);

    const uint32_t first = tile * kTileVectors;
    const bool has_tail = command.tail.pixels != 0 && tile + count == tiles;
    Sums tail_sums = unused_sums();
    if (has_tail) {
      tail.gather(input + command.vectors - 1, command.input.pitch, command.depth);
      tail_sums = tail.multiply(filter + sizeof(Gemm::Filter), command.depth, command.tail.pixels);
    }
    const PlaneWriter writer(command, *reinterpret_cast<const Gemm::Filter*>(filter));
    if (has_tail) writer.write(tail_sums, output + command.vectors - 1);
    writer.write(input + first, output + first, min(count * kTileVectors, command.vectors - first) - has_tail);

    filter += filter_bytes;
    output += command.output.pitch;
    if (++plane_in_group == command.group_planes) {
      plane_in_group = 0;
      input += command.depth * command.input.pitch;
    }
  }
}

}  // namespace hexane::kernels
