// The ways in which checkpoints store numbers: three kinds of float, and GGUF's blocks of integers with scales.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace hexane {

struct Storage {
  std::string_view name;  // safetensors and GGUF agree on the floats' names
  uint32_t gguf_number;
  // The rest is given only for the types that Hexane reads.
  int64_t block = 0;  // values
  int64_t block_bytes = 0;
  void (*decode)(const uint8_t* from, int64_t blocks, float* to) = nullptr;
  // For blocks that are just 32 signed steps and a scale, which `split` returns.
  int bits = 0;
  float (*split)(const uint8_t* block, int8_t* steps) = nullptr;
};

std::span<const Storage> all_storage();

}  // namespace hexane
