// The ways in which checkpoints store numbers: three kinds of float, and GGUF's blocks of integers with scales.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "compiler/ir/weights.h"

namespace hexane {

struct Storage {
  // A weight is its integer times the scale, plus the offset.
  struct Scaling {
    float scale;
    float offset = 0;
  };

  std::string_view name;  // safetensors and GGUF agree on the floats' names
  uint32_t gguf_number;
  // The rest is given only for the types that Hexane reads.
  int64_t block = 0;  // values
  int64_t block_bytes = 0;
  void (*decode)(const uint8_t* from, int64_t blocks, float* to) = nullptr;
  // Gives the integers of one of a block's groups of 32 values, if the format has bits.
  BlockFormat format = {};
  Scaling (*split)(const uint8_t* block, unsigned group, int8_t* integers) = nullptr;
};

std::span<const Storage> all_storage();

}  // namespace hexane
