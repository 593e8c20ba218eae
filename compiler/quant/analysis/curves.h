// Chains of pointwise nodes as functions of one number, evaluated by ONNX Runtime.
#pragma once

#include <map>

#include "compiler/quant/analysis/flow.h"

namespace hexane {

// A function's values at rising points of its root's range, which include zero and all round numbers.
using Curve = std::vector<float>;

// The curves of the roots that have a range here, and of the values in their chains. A chain's integers and bools
// have none.
std::map<ValueId, Curve> trace_curves(const Graph& graph, const Flow& flow, const std::map<ValueId, Interval>& roots);

// The range beyond which these functions of `points` all stay within a quarter of a step of their ends.
Interval unsaturated_range(const Curve& points, std::span<const Curve* const> functions, int bits);

}  // namespace hexane
