// Puts weights into the layouts that dsp/wire defines. No weight is changed, so packing can be undone.
#pragma once

#include <span>
#include <vector>

#include "compiler/engines/hvx/view.h"
#include "dsp/wire/depthwise.h"
#include "dsp/wire/wide.h"

namespace hexane::hvx {

// The nearest Scale, which is within 2^-15 of a factor from 2^-33 up.
wire::Scale to_scale(double factor);

// The nearest Factor to a number that is not negative.
wire::Factor to_factor(double factor);

// The right shift that brings a sum of up to this size just within 2^30.
int bits_to_drop(double largest_sum);

// The weights of a convolution or a matrix product: [outputs][inputs / groups][taps].
struct Filters {
  std::span<const int16_t> weights;
  std::span<const int32_t> biases;
  std::vector<double> factors;  // from each output's sum to steps of the output
  uint32_t inputs;
  uint32_t groups;
  uint32_t taps;
  QuantParams input;
};

template <typename Command>
struct Packed {
  Command command;  // with only its sizes filled in
  std::vector<uint8_t> bytes;
};

// If it may `approximate`, the low bytes of a 16-bit input count as their mean against the weights' low bytes.
Packed<wire::WideGemm> pack_for_wide_gemm(const Filters& filters, bool approximate);

// For one group only. None if a factor is too large for its sums.
std::optional<Packed<wire::WideGemv>> pack_for_wide_gemv(const Filters& filters);

// With the taps as one column. None unless each channel is convolved by itself, and no sum can overflow 32 bits.
std::optional<Packed<wire::WideDepthwise>> pack_for_wide_depthwise(const Filters& filters);

// Whether the input and the weights have 8 bits, and no sum can overflow 32.
bool suits_gemm(const Filters& filters);

Packed<wire::Gemm> pack_for_gemm(const Filters& filters);

// For filters that suit Gemm. None unless Depthwise can do their window and groups, and every factor is under a half.
std::optional<Packed<wire::Depthwise>> pack_for_depthwise(const Filters& filters, const wire::Im2col& im2col);

// For one group only.
Packed<wire::Gemv> pack_for_gemv(const Filters& filters);

}  // namespace hexane::hvx
