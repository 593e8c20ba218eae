// The decompositions that the op table names. All but the fused ops' take a node whose data is float32 and not empty.
#pragma once

#include "compiler/ir/builder.h"

namespace hexane {

// In attention.cc.
Decomposition decompose_attention, decompose_rope, decompose_skip_norm, decompose_bias_gelu;

// In convolutions.cc.
Decomposition decompose_conv_3d, decompose_conv_transpose;

// In einsum.cc.
Decomposition decompose_einsum;

// In reductions.cc.
Decomposition decompose_variadic, decompose_reduction, decompose_log_softmax, decompose_lp_normalisation,
    decompose_norm_statistics;

}  // namespace hexane
