// What an 8-bit KV cache does to attention.
#pragma once

#include "compiler/interpreter/observe.h"
#include "compiler/models/layers.h"

namespace hexane {

// The layer's output, from the start of a text. With `is_narrow`, its keys and values are first rounded as an 8-bit
// cache rounds them; all else is in float.
Tensor simulate_attention(const AttentionLayer& layer, const Values& inputs, bool is_narrow);

}  // namespace hexane
