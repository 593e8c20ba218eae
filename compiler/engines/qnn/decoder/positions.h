// What a language model's graphs are told of where a step is in the text: RoPE's tables, and a mask. Each has the
// columns of every kind of layer side by side, as index::QnnStep says.
#pragma once

#include "compiler/models/layers.h"

namespace hexane::qnn {

// The positions in a layer's KV cache. Nothing reads the last position's key after its own step, and a sliding
// layer's cache is a ring.
int64_t cache_slots(const AttentionLayer& layer);

struct PositionInputs {
  explicit PositionInputs(const Graph& model);

  struct Columns {
    int64_t first;
    int64_t count;
  };
  Columns rope_columns(const Node& rope) const { return rope_columns_.at(rope.inputs[1]); }
  Columns mask_columns(const AttentionLayer& layer) const;
  int64_t mask_width() const { return full_columns_ + (window_slots > 0 ? window_slots + tokens_ : 0); }

  std::vector<float> frequencies;
  std::vector<float> long_frequencies;
  int64_t window_slots = 0;

 private:
  int64_t tokens_;
  int64_t full_columns_ = 0;
  std::map<ValueId, Columns> rope_columns_;  // by inv_freq
};

}  // namespace hexane::qnn
