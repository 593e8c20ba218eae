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
      if (i + j < command.first_product) continue;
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

// For a Filter that is quick. The byte planes of the input are multiplied together, and a tile has half as many pixels.
template <uint32_t Count, uint32_t kInputPlanes, uint32_t kWeightPlanes, uint32_t kFirstProduct>
[[gnu::always_inline]] inline void quick_tile(const WideGemm& command, const Sums& bias, const Sums& mantissas,
                                              const Writer& write, const uint8_t* weights, const uint8_t* input,
                                              uint8_t* output) {
  constexpr uint32_t kAll = Count * kInputPlanes;
  constexpr uint32_t kHigh = kAll - Count;
  const auto multiply = [&](Sums(&sums)[kTileVectors], uint32_t byte_plane) __attribute__((always_inline)) {
    accumulate<kAll, kInputPlanes>(sums, reinterpret_cast<const Vector*>(input), command.input.pitch / kVectorBytes,
                                   weights + byte_plane * WideGemm::byte_plane_size(command.depth), command.depth,
                                   command.input.high / kVectorBytes);
  };
  // Each pixel has two sums, of which the second counts 256 times. A sum that counts less is shifted right first.
  Sums sums[kTileVectors];
#pragma unroll
  for (uint32_t t = 0; t < kTileVectors; ++t) {
    const bool has_bias = kInputPlanes == 2 && (t < Count) == (kWeightPlanes == 1 || kFirstProduct == 1);
    sums[t] = t >= kAll ? unused_sums() : has_bias ? bias : Sums::all(Q6_V_vzero());
  }
  if constexpr (kFirstProduct == 1) {
    accumulate<Count>(sums, reinterpret_cast<const Vector*>(input + command.input.high),
                      command.input.pitch / kVectorBytes, weights, command.depth);
  } else {
    multiply(sums, 0);
  }
  if constexpr (kWeightPlanes == 2 && kFirstProduct == 0) {
#pragma unroll
    for (uint32_t t = 0; t < Count; ++t) {
      each_channel(
          [&](int c) { sums[t].channel[c] = Q6_Vw_vasracc_VwVwR(sums[kHigh + t].channel[c], sums[t].channel[c], 8); });
      sums[kHigh + t] = Sums::all(Q6_V_vzero());
    }
  }
  if constexpr (kWeightPlanes == 2) multiply(sums, 1);
#pragma unroll
  for (uint32_t t = 0; t < Count; ++t) {
    Sums totals = kInputPlanes == 2 ? sums[t] : bias;
    each_channel([&](int c) {
      totals.channel[c] =
          times(Q6_Vw_vaslacc_VwVwR(totals.channel[c], sums[kHigh + t].channel[c], 8), mantissas.channel[c]);
    });
    write(output + t * kVectorBytes, totals);
  }
}

// Where a run's first plane reads and writes.
struct WidePlaces {
  const uint8_t* filter;
  const uint8_t* input;
  uint8_t* output;
};

// Each plane fetches the next one's weights, up to `last_filter`. Stops at a plane that is not quick, and returns how
// many it has done.
template <uint32_t kInputPlanes, uint32_t kWeightPlanes, uint32_t kFirstProduct = 0>
uint32_t multiply_quickly(const WideGemm& given, WidePlaces at, uint32_t planes, uint32_t vectors,
                          const uint8_t* last_filter) {
  constexpr uint32_t kCount = kTileVectors / kInputPlanes;
  const WideGemm command = given;  // or every store would have it read again
  const Writer write(command.output, command.floor);
  const uint32_t filter_bytes = command.filter_bytes();
  const uint64_t box = fetch_box(filter_bytes / kVectorBytes);
  uint32_t left = planes;
#pragma nounroll
  for (; left > 0; --left, at.filter += filter_bytes, at.output += command.output.pitch) {
    if (at.filter < last_filter) fetch(at.filter + filter_bytes, box);
    const auto& filter = *static_cast<const WideGemm::Filter*>(__builtin_assume_aligned(at.filter, kVectorBytes));
    if (!filter.is_quick(WideGemm::quick_drop(kInputPlanes, kWeightPlanes))) [[unlikely]]
      break;
    Sums bias;
    Sums mantissas;
    each_channel([&](int c) {
      bias.channel[c] = splat(filter.bias[c]);
      mantissas.channel[c] = splat(filter.factor[c].mantissa);
    });
    const uint8_t* const weights = at.filter + kVectorBytes;
    uint32_t offset = 0;
#pragma nounroll
    for (uint32_t tiles = vectors / kCount; tiles > 0; --tiles, offset += kCount * kVectorBytes) {
      quick_tile<kCount, kInputPlanes, kWeightPlanes, kFirstProduct>(command, bias, mantissas, write, weights,
                                                                     at.input + offset, at.output + offset);
    }
#pragma nounroll
    for (uint32_t rest = vectors % kCount; rest > 0; --rest, offset += kVectorBytes) {
      quick_tile<1, kInputPlanes, kWeightPlanes, kFirstProduct>(command, bias, mantissas, write, weights,
                                                                at.input + offset, at.output + offset);
    }
  }
  return planes - left;
}

void multiply_plane(const WideGemm& command, WidePlaces at, uint32_t vectors) {
  const auto& filter = *reinterpret_cast<const WideGemm::Filter*>(at.filter);
  for (uint32_t done = 0; done < vectors; done += kTileVectors) {
    const uint32_t left = vectors - done;
    (left >= 4   ? tile<4>
     : left == 3 ? tile<3>
     : left == 2 ? tile<2>
                 : tile<1>)(command, filter, at.input + done * kVectorBytes, at.output + done * kVectorBytes);
  }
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
  const uint32_t filter_bytes = command.filter_bytes();
  const uint8_t* const filters = memory.at(command.filters);
  const uint8_t* const last_filter = filters + (command.groups * command.group_planes - 1) * filter_bytes;
  const auto quickly = command.input.high == 0 ? command.weight_byte_planes == 1 ? multiply_quickly<1, 1> : nullptr
                       : command.weight_byte_planes == 1 ? multiply_quickly<2, 1>
                       : command.first_product == 0      ? multiply_quickly<2, 2>
                                                         : multiply_quickly<2, 2, 1>;
  TailPixels tails[2];
  bool is_first = true;
  for_each_run(share, command.groups, command.group_planes, command.vectors, [&](PlaneRun run) {
    const bool has_tail = command.tail.pixels != 0 && run.vector + run.vectors == command.vectors;
    const uint32_t vectors = run.vectors - has_tail;
    if (is_first) prefetch(filters + run.plane * filter_bytes, filter_bytes);
    is_first = false;
    while (run.planes > 0) {
      const WidePlaces at{filters + run.plane * filter_bytes,
                          command.input.line(memory, run.group * command.depth) + run.vector * kVectorBytes,
                          command.output.line(memory, run.plane) + run.vector * kVectorBytes};
      const uint32_t done =
          quickly != nullptr ? quickly(command, at, has_tail ? 1 : run.planes, vectors, last_filter) : 0;
      if (quickly == nullptr && at.filter < last_filter) prefetch(at.filter + filter_bytes, filter_bytes);
      if (done == 0) multiply_plane(command, at, vectors);
      if (has_tail) {
        write_tail(command, *reinterpret_cast<const WideGemm::Filter*>(at.filter), at.input + vectors * kVectorBytes,
                   at.output + vectors * kVectorBytes, tails);
      }
      run.advance(done > 0 ? done : 1);
    }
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
