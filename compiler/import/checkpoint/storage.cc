#include "compiler/import/checkpoint/storage.h"

#include <bit>
#include <cstring>

namespace hexane {
namespace {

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

void f32(const uint8_t* from, float* to) { *to = load<float>(from); }
void f16(const uint8_t* from, float* to) { *to = half(from); }
void bf16(const uint8_t* from, float* to) { *to = std::bit_cast<float>(uint32_t{load<uint16_t>(from)} << 16); }

float split_q4_0(const uint8_t* block, int8_t* steps) {
  for (unsigned i = 0; i < 32; ++i) steps[i] = field<4, 16>(block + 2, i) - 8;
  return half(block);
}

float split_q8_0(const uint8_t* block, int8_t* steps) {
  std::memcpy(steps, block + 2, 32);
  return half(block);
}

template <auto kSplit>
void scaled_steps(const uint8_t* block, float* to) {
  int8_t steps[32];
  const float scale = kSplit(block, steps);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * steps[i];
}

void q4_1(const uint8_t* block, float* to) {
  const float scale = half(block), offset = half(block + 2);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * field<4, 16>(block + 4, i) + offset;
}

// The fifth bits come first.
int five_bits(const uint8_t* from, unsigned i) { return field<1, 1>(from, i) << 4 | field<4, 16>(from + 4, i); }

void q5_0(const uint8_t* block, float* to) {
  const float scale = half(block);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * (five_bits(block + 2, i) - 16);
}

void q5_1(const uint8_t* block, float* to) {
  const float scale = half(block), offset = half(block + 2);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * five_bits(block + 4, i) + offset;
}

void iq4_nl(const uint8_t* block, float* to) {
  static constexpr float kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  const float scale = half(block);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * kLevels[field<4, 16>(block + 2, i)];
}

// The scale is a bare exponent, biased as a float's is.
void mxfp4(const uint8_t* block, float* to) {
  static constexpr float kLevels[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const float scale = block[0] == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{block[0]} << 23);
  for (unsigned i = 0; i < 32; ++i) to[i] = scale * kLevels[field<4, 16>(block + 1, i)];
}

// A K-quant's block is 256 values in groups. Each group's scale, and any offset, is an integer times a float16.

void q2_k(const uint8_t* block, float* to) {
  for (unsigned group = 0; group < 16; ++group) {
    const float scale = half(block + 80) * (block[group] & 15), offset = half(block + 82) * (block[group] >> 4);
    for (unsigned i = group * 16; i < group * 16 + 16; ++i) to[i] = scale * field<2, 32>(block + 16, i) - offset;
  }
}

void q3_k(const uint8_t* block, float* to) {
  for (unsigned group = 0; group < 16; ++group) {
    const float scale =
        half(block + 108) * ((field<2, 4>(block + 104, group) << 4 | field<4, 8>(block + 96, group)) - 32);
    for (unsigned i = group * 16; i < group * 16 + 16; ++i)
      to[i] = scale * ((field<1, 32>(block, i) << 2 | field<2, 32>(block + 32, i)) - 4);
  }
}

// Scales and offsets have six bits. The first four of each have a byte, whose spare bits top up the last four's
// nibbles.
template <bool kFifthBit>
void q4_k_or_q5_k(const uint8_t* block, float* to) {
  for (unsigned group = 0; group < 8; ++group) {
    const auto factor = [&](unsigned which) {
      const int byte = block[4 + 4 * which + group % 4];
      return half(block + 2 * which) *
             (group < 4 ? byte & 63 : (byte >> 6) << 4 | field<4, 4>(block + 12, 4 * which + group % 4));
    };
    const float scale = factor(0), offset = factor(1);
    for (unsigned i = group * 32; i < group * 32 + 32; ++i) {
      const int step =
          kFifthBit ? field<1, 32>(block + 16, i) << 4 | field<4, 32>(block + 48, i) : field<4, 32>(block + 16, i);
      to[i] = scale * step - offset;
    }
  }
}

void q6_k(const uint8_t* block, float* to) {
  for (unsigned group = 0; group < 16; ++group) {
    const float scale = half(block + 208) * load<int8_t>(block + 192 + group);
    for (unsigned i = group * 16; i < group * 16 + 16; ++i)
      to[i] = scale * ((field<2, 32>(block + 128, i) << 4 | field<4, 64>(block, i)) - 32);
  }
}

template <int64_t kBlock, int64_t kBytes, auto kDecode>
constexpr Storage readable(std::string_view name, uint32_t number, int bits = 0, decltype(Storage::split) split = {}) {
  const auto decode = [](const uint8_t* __restrict from, int64_t blocks, float* __restrict to) {
    for (int64_t i = 0; i < blocks; ++i) kDecode(from + i * kBytes, to + i * kBlock);
  };
  return {name, number, kBlock, kBytes, decode, bits, split};
}

constexpr Storage kStorage[] = {
    readable<1, 4, f32>("F32", 0),
    readable<1, 2, f16>("F16", 1),
    readable<1, 2, bf16>("BF16", 30),
    readable<32, 18, scaled_steps<split_q4_0>>("Q4_0", 2, 4, split_q4_0),
    readable<32, 20, q4_1>("Q4_1", 3),
    readable<32, 22, q5_0>("Q5_0", 6),
    readable<32, 24, q5_1>("Q5_1", 7),
    readable<32, 34, scaled_steps<split_q8_0>>("Q8_0", 8, 8, split_q8_0),
    readable<32, 18, iq4_nl>("IQ4_NL", 20),
    readable<32, 17, mxfp4>("MXFP4", 39),
    readable<256, 84, q2_k>("Q2_K", 10),
    readable<256, 110, q3_k>("Q3_K", 11),
    readable<256, 144, q4_k_or_q5_k<false>>("Q4_K", 12),
    readable<256, 176, q4_k_or_q5_k<true>>("Q5_K", 13),
    readable<256, 210, q6_k>("Q6_K", 14),
    // clang-format off
    {"Q8_1", 9}, {"Q8_K", 15}, {"IQ2_XXS", 16}, {"IQ2_XS", 17}, {"IQ3_XXS", 18}, {"IQ1_S", 19}, {"IQ3_S", 21},
    {"IQ2_S", 22}, {"IQ4_XS", 23}, {"I8", 24}, {"I16", 25}, {"I32", 26}, {"I64", 27}, {"F64", 28}, {"IQ1_M", 29},
    {"TQ1_0", 34}, {"TQ2_0", 35}, {"NVFP4", 40}, {"Q1_0", 41},
    // clang-format on
};

}  // namespace

std::span<const Storage> all_storage() { return kStorage; }

}  // namespace hexane
