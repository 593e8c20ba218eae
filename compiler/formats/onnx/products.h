#pragma once

#include "compiler/formats/onnx/source.h"

namespace hexane {

// Rewrites the products whose activations have no fixed encoding as a float MatMul or Conv with the same weights:
// MatMulNBits, and what ONNX Runtime's quantize_dynamic writes. Calibration then gives their activations encodings.
void dequantise_products(Source& source);

}  // namespace hexane
