// The steps of attention and of rotary position embedding (RoPE), for whatever builds them from simpler ops.
#pragma once

#include <limits>

#include "compiler/ir/builder.h"

namespace hexane {

// As exporters write a mask. Unlike an infinity, it leaves no NaN in a row that is masked throughout.
constexpr float kMasked = std::numeric_limits<float>::lowest();

// GatedDeltaRule adds this to the squared length of a query or a key.
constexpr float kDeltaRuleEpsilon = 1e-6F;

// Whether a row of a float mask is minus infinity throughout.
bool has_masked_row(const Tensor& mask);

// From [batch, length, heads * size] to [batch, heads, length, size], and back.
ValueId split_heads(Builder& build, ValueId rows, int64_t heads);
ValueId merge_heads(Builder& build, ValueId heads);

// [batch, heads, rows, n] times [batch, groups, n, m] gives [batch, heads, rows, m]. The heads of a group become more
// rows of one product, so the right operand is never repeated: grouped-query attention (GQA).
ValueId grouped_matmul(Builder& build, ValueId left, ValueId right);

// RoPE's cosines and sines from the start of a text, each [1, positions, frequencies].
std::pair<Tensor, Tensor> rope_tables(std::span<const float> inv_freq, int64_t positions);

// Takes the two halves of the last axis as real and imaginary parts, and multiplies them by cos + i sin.
ValueId rotate_halves(Builder& build, ValueId pairs, ValueId cos, ValueId sin);

}  // namespace hexane
