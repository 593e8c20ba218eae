#pragma once

#include "compiler/import/onnx/source.h"

namespace hexane {

// Rewrites ONNX Runtime's QOperator format as QDQ. A QLinearConv becomes a Conv between DequantizeLinear and
// QuantizeLinear, and so does each node that only moves or picks the stored integers between two such.
void convert_to_qdq(Source& source);

}  // namespace hexane
