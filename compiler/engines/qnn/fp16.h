// Which values FP16 can hold. QNN saturates the others, or flushes them to zero, silently.
#pragma once

#include "compiler/engines/qnn/checks/examples.h"
#include "compiler/engines/qnn/limits.h"

namespace hexane::qnn {

constexpr float kLargestFp16 = 65504;

// The nodes at these positions that read or write a value which, on some example, does not fit FP16.
Reasons unfit_for_fp16(const Examples& examples, const std::vector<size_t>& positions);

// Whether the encodings of a quantised node reach beyond FP16.
bool exceeds_fp16(const Graph& graph, const Node& node);

// For each float input: how large it can grow, with the others, before one of these nodes overflows. None if they never
// do.
std::map<ValueId, Interval> fp16_input_limits(const Examples& examples, const std::vector<size_t>& positions);

}  // namespace hexane::qnn
