#pragma once

#include "compiler/import/onnx/source.h"

namespace hexane {

// Rewrites the products whose activations have no fixed encoding as a float MatMul or Conv with the same weights:
// MatMulNBits, and what ONNX Runtime's quantize_dynamic writes. Calibration then gives their activations encodings.
void dequantise_products(Source& source);

// Stores the int8 weights of products with uint8 activations as uint8, which changes no sum. On an x86 without VNNI,
// ONNX Runtime's kernels for the mixed pair saturate at 16 bits, so they are no reference.
void make_weights_unsigned(Source& source);

}  // namespace hexane
