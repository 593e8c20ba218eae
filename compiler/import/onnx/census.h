// What an ONNX file holds, counted without loading it, and the limits on that.
#pragma once

#include "runtime/base/tensor.h"

namespace hexane {

constexpr int kMaxNodes = 200'000;
constexpr uint64_t kMaxModelBytes = INT32_MAX;  // protobuf's limit on a message

// Includes subgraphs and functions. Counting stops where the file is malformed, which the parser will report.
struct Census {
  explicit Census(Bytes model);

  uint64_t nodes = 0;
  uint64_t weight_bytes = 0;  // in memory, including external data
  bool has_graph = false;     // so the file is an ONNX model, or the start of one
  bool has_contexts = false;  // EPContext nodes
  std::string bad_shape;      // what is wrong with the first tensor whose shape is over a limit
};

// Fails, with the limit's name, if the model is over one.
void check_limits(Bytes model);

// Fails beyond kMaxModelBytes, with a message that starts as given: "the file takes".
void check_model_bytes(std::string_view what_takes, uint64_t bytes);

}  // namespace hexane
