// Calibrates a language model. Each matrix is rounded by GPTQ, on what the rounded matrices before it pass on. Without
// static scales, 4-bit matrices also make up for how far that has drifted from the float model.
//
// With static scales, each activation also gets its encoding, and each attention two attributes: `score_range`, which
// its scores stay within, and `query_length`, by which a score magnifies a key's error. Ranges are powers of two, so
// every multiplier from a sum to its output is exact on any chip, and one quantisation serves all.
#pragma once

#include "compiler/interpreter/memo.h"
#include "compiler/interpreter/tokens.h"
#include "compiler/quant/decoder/weight_plan.h"

namespace hexane {

Graph calibrate_decoder(const WeightPlan& plan, const TokenSamples& samples, const Memo& memo);

// Whether it would round any matrix to under 8 bits. With 8, it gains too little for its time.
bool gains_by_calibration(const WeightPlan& plan);

// The 16-bit encoding of -range to range, and the range of a value that has such an encoding.
inline Encoding within_range(float range) { return {.scales = {range / 32768}, .zero_point = 32768, .bits = 16}; }
inline float range_of(const Value& value) { return value.encoding.value().scale() * 32768; }

}  // namespace hexane
