// The .encodings file that AIMET exports beside a float ONNX model, in its versions 0.6.1, 1.0.0 and 2.x.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/base/tensor.h"

namespace hexane::aimet {

// A tensor's real = scale * multiple * (stored + offset), where stored has `bits` bits and no sign.
struct Entry {
  struct Numbers {
    std::vector<float> values;
    Shape shape = {};  // only if the file nests them
  };

  int bits = 0;  // 0 keeps the tensor in float
  Numbers scales = {};
  Numbers offsets = {};
  Numbers multiples = {{1}};         // LPBQ has one for each block, and a scale for each channel
  int64_t block = 0;                 // elements that share a scale along the block axis, if not 0
  std::optional<int64_t> axis = {};  // of the blocks, if there are any, or else of the channels

  // Older versions of the file leave these two to the op that reads the tensor.
  int64_t output_axis = 0;
  int64_t input_axis = 1;
};

// By the names of their tensors.
using Entries = std::map<std::string, Entry>;

Entries parse(std::string_view file);

}  // namespace hexane::aimet
