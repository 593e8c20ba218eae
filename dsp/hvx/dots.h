// What attention and the two-stage head need besides Words: here, in HVX. Their products read scalar operands from
// memory.
#pragma once

#include "dsp/abi/os.h"
#include "dsp/hvx/rows.h"

namespace hexane::kernels {

// Or each number would be extracted from the register that it was stored from.
template <typename T>
[[gnu::always_inline]] inline const T* in_memory(const void* numbers) {
  asm("" : "+r"(numbers) : : "memory");
  return static_cast<const T*>(numbers);
}

// The sums of the low halves' products, and those of the high halves'.
class HalfSums {
 public:
  // Multiplies the signed halves of each of 32 vectors by those of a number.
  [[gnu::always_inline]] void add(const uint8_t* vectors, const int32_t* numbers) {
    numbers = in_memory<int32_t>(numbers);
#pragma unroll
    for (uint32_t i = 0; i < kLanes; ++i)
      sums_ = Q6_Ww_vmpyacc_WwVhRh(sums_, reinterpret_cast<const Vector*>(vectors)[i], numbers[i]);
  }

  Word low(uint32_t) const { return Q6_V_lo_W(sums_); }
  Word high(uint32_t) const { return Q6_V_hi_W(sums_); }
  Word total(uint32_t) const { return Q6_V_lo_W(sums_) + Q6_V_hi_W(sums_); }

 private:
  HVX_VectorPair sums_ = Q6_W_vcombine_VV(word(0), word(0));
};

// Deals a vector of halves into byte planes: the low bytes of the 32 low halves, and of the 32 high halves; and then
// their high bytes.
inline void to_planes(const Word* halves, Word* planes) { *planes = Q6_Vb_vdeale_VbVb(*halves >> 8, *halves); }

// The sums of unsigned bytes times signed 16-bit numbers.
class ByteSums {
 public:
  // Multiplies the four bytes in each lane of each vector by the next four numbers, which are in byte planes.
  template <uint32_t kVectors>
  [[gnu::always_inline]] void add(const uint8_t* vectors, const int32_t* planes) {
    // By hand, since clang leaves a packet in four half empty. r0-3 have the next eight numbers, and r4-7 those after.
    asm volatile(R"(
      .macro multiply low_bytes, high_bytes, next, offset
      { v0.tmp = vmem(%[vectors]++#1); %[low].uw += vrmpy(v0.ub, \low_bytes\().ub); %[high].w += vrmpy(v0.ub, \high_bytes\().b)
        .if (\offset) %% 64 < 4 * %[count]
          .if (\offset) %% 64 > 0
            \next = memd(%[planes]+#\offset)
          .endif
        .endif
      }
      .endm
      { r1:0 = memd(%[planes]+#0); r3:2 = memd(%[planes]+#64) }
      .irp first, 0, 16, 32, 48
        .if \first < 4 * %[count]
          multiply r0, r2, r5:4, \first+8
          multiply r1, r3, r7:6, \first+72
          multiply r4, r6, r1:0, \first+16
          multiply r5, r7, r3:2, \first+80
        .endif
      .endr
      .purgem multiply
    )"
                 : [low] "+v"(low_), [high] "+v"(high_), [vectors] "+&r"(vectors)
                 : [planes] "r"(planes), [count] "i"(kVectors)
                 : "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "v0", "memory");
    static_assert(kVectors % 4 == 0 && kVectors <= 16);
  }

  Word total(uint32_t) const { return Q6_Vw_vaslacc_VwVwR(low_, high_, 8); }

 private:
  Vector low_ = word(0);
  Vector high_ = word(0);
};

// Writes the low byte of each lane of `words` to this byte of the lane at `to`, and leaves its other bytes alone, which
// other threads may be writing.
inline void store_byte(const Word* words, uint32_t byte, uint8_t* to) {
  Q6_vmem_QRIV(Q6_Q_vand_VR(word(-1), 1 << 8 * byte), reinterpret_cast<Vector*>(to), *words << 8 * byte);
}

// Starts reading `count` runs of bytes, `pitch` apart, into L2.
inline void prefetch_rows(const void* start, uint32_t bytes, uint32_t count, uint32_t pitch) {
  fetch(start, uint64_t{pitch} << 32 | bytes << 16 | count);
}

// Writes what the caches have of these bytes to DDR.
inline void flush(const void* start, uint32_t bytes) {
  qurt_mem_cache_clean(reinterpret_cast<uintptr_t>(start), bytes, os::kFlush, os::kDataCache);
}

// A byte has four unsigned weights of 2 bits, for four outputs. Multiplies each block's 8 vectors by its 32 signed
// bytes, and gives each output's sums. The lowest one, two, three and four weights of a byte are multiplied together,
// which takes no shifts, and their sums are then told apart. `ahead` is fetched, a few blocks at a time, if not null.
[[gnu::always_inline]] inline void multiply_two_bits(const uint8_t* weights, const int32_t* bytes, uint32_t blocks,
                                                     const uint8_t* ahead, Word* results) {
  constexpr uint32_t kBlockBytes = wire::Matrix::kSteps * kVectorBytes;
  const Vector masks[] = {word(0x03030303), word(0x0f0f0f0f), word(0x3f3f3f3f)};
  const auto* next = reinterpret_cast<const Vector*>(weights);
  const auto* eights = reinterpret_cast<const uint64_t*>(bytes);
  Vector sums[4] = {};
  for (uint32_t left = blocks; left > 0;) {
    const uint32_t run = ahead != nullptr ? min(left, 8) : left;
    if (ahead != nullptr) prefetch(ahead + (blocks - left) * kBlockBytes, run * kBlockBytes);
    left -= run;
    for (uint32_t block = 0; block < run; ++block, next += wire::Matrix::kSteps, eights += wire::Matrix::kSteps / 2) {
#pragma unroll
      for (uint32_t i = 0; i < 4 * wire::Matrix::kSteps; ++i) {
        const auto four = static_cast<int32_t>(eights[i / 8] >> 32 * (i / 4 % 2));
        sums[i % 4] = Q6_Vw_vrmpyacc_VwVubRb(sums[i % 4], i % 4 < 3 ? next[i / 4] & masks[i % 4] : next[i / 4], four);
      }
    }
  }
  results[0] = sums[0];
#pragma unroll
  for (uint32_t i = 1; i < 4; ++i) results[i] = (sums[i] - sums[i - 1]) >> 2 * i;
}

// Transposes 16 vectors of 16 pairs of words. Four perfect shuffles swap the bits of a row's number and a column's.
[[gnu::always_inline]] inline void transpose_pairs(const uint8_t* const (&rows)[16], uint32_t offset, uint8_t* to) {
  Vector vectors[16];
#pragma unroll
  for (uint32_t i = 0; i < 16; ++i) vectors[i] = *reinterpret_cast<const Vector*>(rows[i] + offset);
#pragma unroll
  for (uint32_t round = 0; round < 4; ++round) {
    HVX_VectorPair shuffled[8];
#pragma unroll
    for (uint32_t i = 0; i < 8; ++i) shuffled[i] = Q6_W_vshuff_VVR(vectors[8 + i], vectors[i], -8);
#pragma unroll
    for (uint32_t i = 0; i < 16; ++i) vectors[i] = i % 2 == 0 ? Q6_V_lo_W(shuffled[i / 2]) : Q6_V_hi_W(shuffled[i / 2]);
  }
#pragma unroll
  for (uint32_t i = 0; i < 16; ++i) reinterpret_cast<Vector*>(to)[i] = vectors[i];
}

}  // namespace hexane::kernels
