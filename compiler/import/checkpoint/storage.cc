#include "compiler/import/checkpoint/storage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace hexane {
namespace {

using Kind = BlockFormat::Kind;
using Scaling = Storage::Scaling;

static_assert(std::endian::native == std::endian::little);

template <typename T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Plain x86-64 converts _Float16 by a library call for each value; this is vectorised.
float half(const uint8_t* from) {
  const uint32_t bits = load<uint16_t>(from);
  const int32_t size = bits & 0x7fff;
  const uint32_t normal = (size << 13) + (size < 0x7c00 ? 112U << 23 : 224U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
  return std::bit_cast<float>((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

// Every type packs its small integers in one way: a run of bytes holds as many values in its lowest bits, then as many
// in the next bits, and so on until it is full and the next run begins.
template <unsigned kBits, unsigned kRun>
int field(const uint8_t* from, unsigned i) {
  constexpr unsigned kPerByte = 8 / kBits;
  return (from[i / (kRun * kPerByte) * kRun + i % kRun] >> (i / kRun % kPerByte * kBits)) & ((1 << kBits) - 1);
}

// Puts the fields of a group, which lies within a run, above the `below` bits that its integers have so far.
template <unsigned kBits, unsigned kRun, unsigned kGroup>
void unpack(const uint8_t* from, unsigned group, unsigned below, int8_t* __restrict to) {
  constexpr unsigned kPerByte = 8 / kBits;
  const unsigned first = group * kGroup;
  from += first / (kRun * kPerByte) * kRun + first % kRun;
  const unsigned shift = first / kRun % kPerByte * kBits;
  for (unsigned i = 0; i < kGroup; ++i)
    to[i] = (below > 0 ? to[i] : 0) | (from[i] >> shift & ((1 << kBits) - 1)) << below;
}

void f32(const uint8_t* from, float* to) { *to = load<float>(from); }
void f16(const uint8_t* from, float* to) { *to = half(from); }
void bf16(const uint8_t* from, float* to) { *to = std::bit_cast<float>(uint32_t{load<uint16_t>(from)} << 16); }

// Each of the rest gives the integers of one group of a block, which is 32 values unless it says otherwise.

Scaling q4_0(const uint8_t* block, unsigned, int8_t* to) {
  for (unsigned i = 0; i < 32; ++i) to[i] = field<4, 16>(block + 2, i) - 8;
  return {half(block)};
}

Scaling q8_0(const uint8_t* block, unsigned, int8_t* to) {
  std::memcpy(to, block + 2, 32);
  return {half(block)};
}

Scaling q4_1(const uint8_t* block, unsigned, int8_t* to) {
  for (unsigned i = 0; i < 32; ++i) to[i] = field<4, 16>(block + 4, i);
  return {half(block), half(block + 2)};
}

// The fifth bits come first.
void five_bits(const uint8_t* from, int8_t* to) {
  for (unsigned i = 0; i < 32; ++i) to[i] = field<1, 1>(from, i) << 4 | field<4, 16>(from + 4, i);
}

Scaling q5_0(const uint8_t* block, unsigned, int8_t* to) {
  five_bits(block + 2, to);
  return {half(block), -16 * half(block)};
}

Scaling q5_1(const uint8_t* block, unsigned, int8_t* to) {
  five_bits(block + 4, to);
  return {half(block), half(block + 2)};
}

void nonlinear(const uint8_t* from, int8_t* to) {
  for (unsigned i = 0; i < 32; ++i) to[i] = BlockFormat::kLevels[field<4, 16>(from, i)];
}

Scaling iq4_nl(const uint8_t* block, unsigned, int8_t* to) {
  nonlinear(block + 2, to);
  return {half(block)};
}

// The levels are whole numbers of halves. The scale is a bare exponent, biased as a float's is.
Scaling mxfp4(const uint8_t* block, unsigned, int8_t* to) {
  static constexpr int8_t kHalves[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  for (unsigned i = 0; i < 32; ++i) to[i] = kHalves[field<4, 16>(block + 1, i)] + 16;
  const float scale = std::ldexp(1.0F, block[0] - 128);
  return {scale, -16 * scale};
}

// A block of IQ4_XS or of a K-quant is 256 values. Each group's scale, and any offset, is an integer times a float16.

Scaling iq4_xs(const uint8_t* block, unsigned group, int8_t* to) {
  nonlinear(block + 8 + 16 * group, to);
  return {half(block) * ((field<2, 1>(block + 2, group) << 4 | field<4, 1>(block + 4, group)) - 32)};
}

// Scales and offsets have six bits. The first four of each have a byte, whose spare bits top up the last four's
// nibbles.
template <bool kFifthBit>
Scaling q4_k_or_q5_k(const uint8_t* block, unsigned group, int8_t* to) {
  const auto factor = [&](unsigned which) {
    const int byte = block[4 + 4 * which + group % 4];
    return half(block + 2 * which) *
           (group < 4 ? byte & 63 : (byte >> 6) << 4 | field<4, 4>(block + 12, 4 * which + group % 4));
  };
  unpack<4, 32, 32>(block + (kFifthBit ? 48 : 16), group, 0, to);
  if (kFifthBit) unpack<1, 32, 32>(block + 16, group, 4, to);
  return {factor(0), -factor(1)};
}

// These three have groups of 16.

Scaling q2_k(const uint8_t* block, unsigned group, int8_t* to) {
  unpack<2, 32, 16>(block + 16, group, 0, to);
  return {half(block + 80) * (block[group] & 15), -half(block + 82) * (block[group] >> 4)};
}

Scaling q3_k(const uint8_t* block, unsigned group, int8_t* to) {
  unpack<2, 32, 16>(block + 32, group, 0, to);
  unpack<1, 32, 16>(block, group, 2, to);
  for (unsigned i = 0; i < 16; ++i) to[i] -= 4;
  return {half(block + 108) * ((field<2, 4>(block + 104, group) << 4 | field<4, 8>(block + 96, group)) - 32)};
}

Scaling q6_k(const uint8_t* block, unsigned group, int8_t* to) {
  unpack<4, 64, 16>(block, group, 0, to);
  unpack<2, 32, 16>(block + 128, group, 4, to);
  for (unsigned i = 0; i < 16; ++i) to[i] -= 32;
  return {half(block + 208) * load<int8_t>(block + 192 + group)};
}

// Makes one group, of `kBits`, from two of 16 signed integers of `kOwnBits`. The one with the larger scale stays exact,
// and the other is rounded again.
template <auto kSplit, int kOwnBits, int kBits>
Scaling paired(const uint8_t* block, unsigned group, int8_t* to) {
  constexpr float kZero = 1 << (kBits - 1);
  const float own[] = {kSplit(block, 2 * group, to).scale, kSplit(block, 2 * group + 1, to + 16).scale};
  const float scale = (std::abs(own[0]) > std::abs(own[1]) ? own[0] : own[1]) / (1 << (kBits - kOwnBits));
  for (const float each : own) {
    const float ratio = std::isnormal(scale) ? each / scale : 0;
    for (unsigned i = 0; i < 16; ++i, ++to)
      *to = static_cast<int8_t>(std::min(*to * ratio + kZero + 0.5F, 2 * kZero - 1));
  }
  return {scale, -kZero * scale};
}

template <int64_t kBytes, auto kDecode>
constexpr Storage floats(std::string_view name, uint32_t number) {
  const auto decode = [](const uint8_t* __restrict from, int64_t count, float* __restrict to) {
    for (int64_t i = 0; i < count; ++i) kDecode(from + i * kBytes, to + i);
  };
  return {name, number, 1, kBytes, decode};
}

template <int64_t kBlock, int64_t kBytes, auto kSplit, unsigned kGroup = 32>
constexpr Storage integers(std::string_view name, uint32_t number, BlockFormat format = {},
                           decltype(Storage::split) split = kSplit) {
  const auto decode = [](const uint8_t* __restrict from, int64_t blocks, float* __restrict to) {
    for (; blocks > 0; --blocks, from += kBytes) {
      for (unsigned group = 0; group < kBlock / kGroup; ++group) {
        int8_t values[kGroup];
        const auto [scale, offset] = kSplit(from, group, values);
        for (const int8_t value : values) *to++ = scale * value + offset;
      }
    }
  };
  return {name, number, kBlock, kBytes, decode, format, split};
}

constexpr Storage kStorage[] = {
    floats<4, f32>("F32", 0),
    floats<2, f16>("F16", 1),
    floats<2, bf16>("BF16", 30),
    integers<32, 18, q4_0>("Q4_0", 2, {4}),
    integers<32, 20, q4_1>("Q4_1", 3, {4, Kind::kAffine}),
    integers<32, 22, q5_0>("Q5_0", 6, {5, Kind::kAffine}),
    integers<32, 24, q5_1>("Q5_1", 7, {5, Kind::kAffine}),
    integers<32, 34, q8_0>("Q8_0", 8, {8}),
    integers<32, 18, iq4_nl>("IQ4_NL", 20, {4, Kind::kNonlinear}),
    integers<256, 136, iq4_xs>("IQ4_XS", 23, {4, Kind::kNonlinear}),
    integers<32, 17, mxfp4>("MXFP4", 39, {5, Kind::kAffine}),
    integers<256, 84, q2_k, 16>("Q2_K", 10),
    integers<256, 110, q3_k, 16>("Q3_K", 11, {5, Kind::kAffine}, paired<q3_k, 3, 5>),
    integers<256, 144, q4_k_or_q5_k<false>>("Q4_K", 12, {4, Kind::kAffine}),
    integers<256, 176, q4_k_or_q5_k<true>>("Q5_K", 13, {5, Kind::kAffine}),
    integers<256, 210, q6_k, 16>("Q6_K", 14, {6, Kind::kAffine}, paired<q6_k, 6, 6>),
    // clang-format off
    {"Q8_1", 9}, {"Q8_K", 15}, {"IQ2_XXS", 16}, {"IQ2_XS", 17}, {"IQ3_XXS", 18}, {"IQ1_S", 19}, {"IQ3_S", 21},
    {"IQ2_S", 22}, {"I8", 24}, {"I16", 25}, {"I32", 26}, {"I64", 27}, {"F64", 28}, {"IQ1_M", 29},
    {"TQ1_0", 34}, {"TQ2_0", 35}, {"NVFP4", 40}, {"Q1_0", 41},
    // clang-format on
};

}  // namespace

std::span<const Storage> all_storage() { return kStorage; }

}  // namespace hexane
