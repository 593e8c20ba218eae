// Puts weights into the layouts that dsp/wire/commands.h defines. No weight is changed, so packing can be undone.
#pragma once

#include <span>
#include <vector>

#include "dsp/wire/commands.h"

namespace hexane::hvx {

// The nearest Scale, which is within 2^-15 of a factor from 2^-33 up.
wire::Scale to_scale(double factor);

// The weights of a convolution or a matrix product: int8[outputs][inputs / groups][taps].
struct Filters {
  std::span<const int8_t> weights;
  std::span<const int32_t> biases;
  std::vector<double> factors;  // from each output's sum to steps of the output
  uint32_t inputs;
  uint32_t groups;
  uint32_t taps;
  int input_zero_point;
};

template <typename Command>
struct Packed {
  Command command;  // with only its sizes filled in
  std::vector<uint8_t> bytes;
};

Packed<wire::Gemm> pack_for_gemm(const Filters& filters);

// For one group only.
Packed<wire::Gemv> pack_for_gemv(const Filters& filters);

}  // namespace hexane::hvx
