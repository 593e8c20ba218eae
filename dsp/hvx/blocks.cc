// Weights are the vectors and activations the scalars of vrmpy, the one form that fits twice in a packet.
#include "dsp/lanes/tiles.h"

namespace hexane::kernels {
namespace {

using wire::BlockProduct;
using wire::Codes;
using wire::Matrix;

struct Pair {
  Vector low;
  Vector high;
};

// Where one row's codes have got to.
struct Input {
  const uint64_t* bytes;
  const int32_t* steps;

  int32_t four(uint32_t block, uint32_t step) const {
    return static_cast<int32_t>(bytes[block * Matrix::kSteps / 2 + step / 2] >> 32 * (step % 2));
  }
};

[[gnu::always_inline]] inline Vector accumulate(Vector sum, Vector weights, int32_t four, bool first) {
  return first ? Q6_Vw_vrmpy_VubRb(weights, four) : Q6_Vw_vrmpyacc_VwVubRb(sum, weights, four);
}

// Adds a block's scaled sums to each row's. With 4 bits, the whole byte is multiplied as well as its low nibble, and
// the high nibble's sum is the difference over 16.
template <uint32_t kBits, uint32_t kRows>
[[gnu::always_inline]] inline void add_block(const Vector* weights, const Input (&inputs)[kRows], uint32_t block,
                                             bool first, Pair (&groups)[kRows]) {
  weights += block * Matrix::block_vectors(kBits);
  const Vector scales = *weights++;
  Pair sums[kRows];
#pragma unroll
  for (uint32_t step = 0; step < Matrix::kSteps; ++step) {
    const Vector low = kBits == 4 ? weights[step] & splat(0x0f0f0f0f) : weights[2 * step];
    const Vector high = kBits == 4 ? weights[step] : weights[2 * step + 1];
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const int32_t four = inputs[row].four(block, step);
      sums[row] = {accumulate(sums[row].low, low, four, step == 0), accumulate(sums[row].high, high, four, step == 0)};
    }
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    const auto [low, high] = sums[row];
    const int32_t offset = inputs[row].steps[block];
    Pair& group = groups[row];
    if constexpr (kBits == 4) {
      const Vector both = Q6_Vh_vadd_VhVh(halves(low, Q6_Vw_vasr_VwR(high - low, 4)), Q6_Vh_vsplat_R(offset));
      const HVX_VectorPair scaled = first ? Q6_Ww_vmpy_VhVh(both, scales)
                                          : Q6_Ww_vmpyacc_WwVhVh(Q6_W_vcombine_VV(group.high, group.low), both, scales);
      group = {Q6_V_lo_W(scaled), Q6_V_hi_W(scaled)};
    } else {
      constexpr int32_t kUp = 15 - Matrix::kDroppedBits;
      const Vector start = splat(static_cast<int16_t>(offset) << (4 + kUp));
      const Pair scaled{half_times(Q6_Vw_vaslacc_VwVwR(start, low, kUp), Q6_Vh_vshuffe_VhVh(scales, scales)),
                        half_times(Q6_Vw_vaslacc_VwVwR(start, high, kUp), scales)};
      group = first ? scaled : Pair{group.low + scaled.low, group.high + scaled.high};
    }
  }
}

template <uint32_t kBits, uint32_t kBlocks, uint32_t kGroup, uint32_t kRows>
[[gnu::always_inline]] inline void add_blocks(const Vector*& weights, Input (&inputs)[kRows], Pair (&totals)[kRows]) {
#pragma unroll
  for (uint32_t first = 0; first < kBlocks; first += kGroup) {
    Pair groups[kRows];
#pragma unroll
    for (uint32_t block = first; block < first + kGroup; ++block)
      add_block<kBits>(weights, inputs, block, block == first, groups);
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const Vector step = splat(inputs[row].steps[first]);
      totals[row].low += half_times(groups[row].low, step);
      totals[row].high += half_times(groups[row].high, step);
    }
  }
  weights += kBlocks * Matrix::block_vectors(kBits);
#pragma unroll
  for (Input& input : inputs) input = {input.bytes + kBlocks * Matrix::kSteps / 2, input.steps + kBlocks};
}

template <uint32_t kBits, uint32_t kGroup, uint32_t kRows>
[[gnu::always_inline]] inline void multiply(const BlockProduct& command, const Memory& memory, uint32_t tile,
                                            uint32_t first_row) {
  constexpr uint32_t kSpanVectors = Codes::kSpan * Matrix::block_vectors(kBits);
  const Matrix& matrix = command.matrix;
  const auto* weights = reinterpret_cast<const Vector*>(matrix.tile(memory, tile)) + 1;
  const auto* last_span = reinterpret_cast<const Vector*>(matrix.tile(memory, matrix.tiles)) - kSpanVectors;
  Input inputs[kRows];
  Pair totals[kRows] = {};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    inputs[row] = {reinterpret_cast<const uint64_t*>(command.input.bytes(memory, first_row + row)),
                   command.input.steps(memory, first_row + row)};
  }
#pragma nounroll
  for (uint32_t spans = matrix.blocks / Codes::kSpan; spans > 0; --spans) {
    const Vector* ahead = weights + 2 * kSpanVectors;
    prefetch(ahead < last_span ? ahead : last_span, kSpanVectors * kVectorBytes);
    add_blocks<kBits, Codes::kSpan, kGroup>(weights, inputs, totals);
  }
  // The last blocks and the next tile's multipliers are less than a span.
  if (weights + 2 * kSpanVectors <= last_span) prefetch(weights + 2 * kSpanVectors, kSpanVectors * kVectorBytes);
#pragma nounroll
  for (uint32_t left = matrix.blocks % Codes::kSpan; left > 0; --left) add_blocks<kBits, 1, 1>(weights, inputs, totals);
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row)
    store_tile(command, memory, tile, first_row + row, &totals[row].low, &totals[row].high);
}

template <uint32_t kBits, uint32_t kGroup>
[[gnu::noinline]] void multiply(const BlockProduct command, const Memory& memory, Share share) {
  constexpr uint32_t kMostRows = 2;
  for_each_tile(command, memory, share, kMostRows, [&](uint32_t tile, uint32_t row, uint32_t rows) {
    if (rows == kMostRows) return multiply<kBits, kGroup, kMostRows>(command, memory, tile, row);
    multiply<kBits, kGroup, 1>(command, memory, tile, row);
  });
}

template <uint32_t kBits>
void multiply(const BlockProduct& command, const Memory& memory, Share share) {
  const uint32_t group = command.input.group;
  (group == 1 ? multiply<kBits, 1> : group == 2 ? multiply<kBits, 2> : multiply<kBits, 4>)(command, memory, share);
}

}  // namespace

void run(const BlockProduct& command, const Memory& memory, Share share) {
  command.matrix.bits == 4 ? multiply<4>(command, memory, share) : multiply<8>(command, memory, share);
}

}  // namespace hexane::kernels
