#include "dsp/hvx/accumulate.h"
#include "dsp/hvx/tail.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Gemm;

// Computes one output plane, a tile at a time.
template <bool kBoosts>
class PlaneWriter {
 public:
  [[gnu::always_inline]] PlaneWriter(const Gemm::Filter& filter, const Narrower& narrow, uint32_t pitch, uint32_t depth)
      : filter_(filter), narrow_(narrow), pitch_(pitch), depth_(depth) {
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      bias_.channel[c] = splat(filter.bias[c]);
      scales_.channel[c] = splat(words_[c] = filter.scale[c].word);
    }
  }

  bool has_boost() const { return wire::Scale{words_[0] | words_[1] | words_[2] | words_[3]}.boost() != 0; }

  // `Rest` vectors follow the whole tiles.
  template <uint32_t Rest>
  [[gnu::always_inline]] void write(const Vector* input, Vector* output, uint32_t tiles) const {
#pragma nounroll
    for (; tiles > 0; --tiles, input += kTileVectors, output += kTileVectors) tile<kTileVectors>(input, output);
    if constexpr (Rest > 0) tile<Rest>(input, output);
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
    accumulate<Count>(sums, input, pitch_, &filter_ + 1, depth_);
    requantise<Count>(sums, output);
  }

  template <uint32_t Count>
  [[gnu::always_inline]] void requantise(Sums (&sums)[kTileVectors], Vector* output) const {
    if (kBoosts && has_boost()) [[unlikely]] {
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
        sum = Q6_Vw_vasr_VwR(Q6_Vw_vmpyo_VwVh_s1_sat(sum, scales_.channel[c]), words_[c]);
      }
      output[t] = narrow_(sums[t]);
    }
  }

  const Gemm::Filter& filter_;
  const Narrower& narrow_;
  const uint32_t pitch_;
  const uint32_t depth_;
  Sums bias_;
  Sums scales_;
  uint32_t words_[kPlaneChannels];
};

// Where a run's first plane reads and writes.
struct Places {
  Places(const Gemm& command, const Memory& memory, const PlaneRun& run)
      : filter(memory.at(command.filters) + run.plane * filter_bytes(command)),
        input(memory.at<Vector>(command.input.start) + run.group * command.depth * command.input.pitch + run.vector),
        output(memory.at<Vector>(command.output.start) + run.plane * command.output.pitch + run.vector) {}

  static uint32_t filter_bytes(const Gemm& command) { return sizeof(Gemm::Filter) + command.depth * Gemm::kStepBytes; }

  const uint8_t* filter;
  const Vector* input;
  Vector* output;
};

// Each plane fetches the next one's weights, up to `last_filter`. Without kBoosts, it stops at a plane that has a
// boost. Returns how many it has done.
template <uint32_t Rest, bool kBoosts>
[[gnu::noinline]] uint32_t multiply(const Gemm& command, Places at, uint32_t planes, uint32_t tiles,
                                    const uint8_t* last_filter) {
  const Narrower narrow(command.range);
  const uint32_t input_pitch = command.input.pitch;
  const uint32_t output_pitch = command.output.pitch;
  const uint32_t depth = command.depth;
  const uint32_t filter_bytes = Places::filter_bytes(command);
  const uint64_t box = fetch_box(wire::ceil_div(filter_bytes, kVectorBytes));
  uint32_t left = planes;
#pragma nounroll
  for (; left > 0; --left, at.filter += filter_bytes, at.output += output_pitch) {
    if (at.filter < last_filter) fetch(at.filter + filter_bytes, box);
    const auto* filter = static_cast<const Gemm::Filter*>(__builtin_assume_aligned(at.filter, 8));
    const PlaneWriter<kBoosts> writer(*filter, narrow, input_pitch, depth);
    if (!kBoosts && writer.has_boost()) [[unlikely]]
      break;
    writer.template write<Rest>(at.input, at.output, tiles);
  }
  return planes - left;
}

template <bool kBoosts>
constexpr decltype(&multiply<0, kBoosts>) kMultipliers[kTileVectors] = {multiply<0, kBoosts>, multiply<1, kBoosts>,
                                                                        multiply<2, kBoosts>, multiply<3, kBoosts>};

[[gnu::noinline]] void write_tail(const Gemm& command, const Places& at, uint32_t vector, TailPixels& tail) {
  tail.gather(at.input + vector, command.input.pitch, command.depth);
  const Sums sums = tail.multiply(at.filter + sizeof(Gemm::Filter), command.depth, command.tail.pixels);
  PlaneWriter<true>(*reinterpret_cast<const Gemm::Filter*>(at.filter), Narrower(command.range), 0, 0)
      .write(sums, at.output + vector);
}

}  // namespace

void run(const Gemm& command, const Memory& memory, Share share) {
  const uint32_t filter_bytes = Places::filter_bytes(command);
  const uint8_t* const last_filter =
      memory.at(command.filters) + (command.groups * command.group_planes - 1) * filter_bytes;
  TailPixels tail;
  bool is_first = true;
  for_each_run(share, command.groups, command.group_planes, command.vectors, [&](PlaneRun run) {
    const bool has_tail = command.tail.pixels != 0 && run.vector + run.vectors == command.vectors;
    const uint32_t vectors = run.vectors - has_tail;
    if (is_first) prefetch(Places(command, memory, run).filter, filter_bytes);
    is_first = false;
    while (run.planes > 0) {
      const Places at(command, memory, run);
      const auto with = [&](const auto& multipliers, uint32_t planes) {
        return multipliers[vectors % kTileVectors](command, at, planes, vectors / kTileVectors, last_filter);
      };
      const uint32_t done = with(kMultipliers<false>, has_tail ? 1 : run.planes);
      run.advance(done > 0 ? done : with(kMultipliers<true>, 1));
      if (has_tail) write_tail(command, at, vectors, tail);
    }
  });
}

}  // namespace hexane::kernels
