#include "compiler/engines/hvx/packing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/error.h"

namespace hexane::hvx {
namespace {

using wire::ceil_div;
using wire::kLanes;
using wire::kPlaneChannels;

// Filters as the kernels see them: in groups of whole planes. Where a group's channels do not fill planes, several
// groups become one, with zero weights between them.
class PlaneFilters {
 public:
  explicit PlaneFilters(const Filters& filters)
      : filters_(filters),
        group_inputs_(filters.inputs / filters.groups),
        group_outputs_(filters.biases.size() / filters.groups) {
    const uint32_t needed = kPlaneChannels / std::gcd(std::gcd(group_inputs_, group_outputs_), kPlaneChannels);
    merged_ = needed;
    // The last merged group may be short, but not by a whole plane, since the tensors have no such plane.
    const uint32_t missing = groups() * merged_ - filters.groups;
    if (missing * std::max(group_inputs_, group_outputs_) >= kPlaneChannels) merged_ = filters.groups;
  }

  uint32_t groups() const { return ceil_div(filters_.groups, merged_); }
  uint32_t group_planes() const { return ceil_div(merged_ * group_outputs_, kPlaneChannels); }
  uint32_t depth() const { return ceil_div(merged_ * group_inputs_, kPlaneChannels) * filters_.taps; }

  // Writes an output's bias, scale and weights. Each step of four weights goes `step_bytes` after the last.
  void write(uint32_t output, int32_t& bias, wire::Scale& scale, uint8_t* steps, size_t step_bytes) const {
    const size_t row = size_t{group_inputs_} * filters_.taps;
    const std::span weights = filters_.weights.subspan(output * row, row);
    const uint32_t first_input = output / group_outputs_ % merged_ * group_inputs_;
    for (size_t i = 0; i < row; ++i) {
      const size_t input = first_input + i / filters_.taps;
      const size_t step = input / kPlaneChannels * filters_.taps + i % filters_.taps;
      steps[step * step_bytes + input % kPlaneChannels] = weights[i];
    }
    // The kernels multiply stored inputs, so the zero point's part of the sum is taken off here. It may wrap, as the
    // kernels' sums do; only the final sum has to be in range.
    const int64_t total = std::accumulate(weights.begin(), weights.end(), int64_t{0});
    bias = static_cast<int32_t>(filters_.biases[output] - total * filters_.input_zero_point);
    scale = to_scale(filters_.factors[output]);
  }

 private:
  const Filters& filters_;
  uint32_t group_inputs_;
  uint32_t group_outputs_;
  uint32_t merged_;
};

std::vector<uint8_t> zeros(uint64_t bytes) {
  if (bytes > wire::kMaxBufferBytes)
    fail("its packed weights are over the limit of {}", format_bytes(wire::kMaxBufferBytes));
  return std::vector<uint8_t>(bytes);
}

}  // namespace

wire::Scale to_scale(double factor) {
  constexpr int kMantissaBits = 15;
  constexpr int kMaxShift = wire::Scale::kMaxShift;
  int exponent = 0;
  std::frexp(factor * (1 + 0x1p-16), &exponent);  // nudged, so that rounding cannot carry out of the mantissa
  const int right = std::clamp(-exponent - 1, -kMaxShift, kMaxShift);
  const double mantissa = std::min<double>(std::round(std::ldexp(factor, kMantissaBits + 1 + right)), INT16_MAX);
  return wire::Scale::from(static_cast<uint32_t>(mantissa), std::max(right, 0), std::max(-right, 0));
}

Packed<wire::Gemm> pack_for_gemm(const Filters& filters) {
  const PlaneFilters planes(filters);
  wire::Gemm command{};
  command.depth = planes.depth();
  command.groups = planes.groups();
  command.group_planes = planes.group_planes();

  std::vector<uint8_t> bytes = zeros(wire::product(command.groups, command.group_planes, command.filter_bytes()));
  for (uint32_t output = 0; output < filters.biases.size(); ++output) {
    auto* filter = reinterpret_cast<wire::Gemm::Filter*>(&bytes[output / kPlaneChannels * command.filter_bytes()]);
    const uint32_t c = output % kPlaneChannels;
    planes.write(output, filter->bias[c], filter->scale[c], reinterpret_cast<uint8_t*>(filter + 1) + c * kPlaneChannels,
                 command.kStepBytes);
  }
  return {command, std::move(bytes)};
}

Packed<wire::Gemv> pack_for_gemv(const Filters& filters) {
  const PlaneFilters planes(filters);
  wire::Gemv command{};
  command.depth = planes.depth();
  command.planes = planes.group_planes();

  std::vector<uint8_t> bytes = zeros(wire::product(command.blocks(), command.filter_bytes()));
  for (uint32_t output = 0; output < filters.biases.size(); ++output) {
    const uint32_t plane = output / kPlaneChannels;
    auto* filter = reinterpret_cast<wire::Gemv::Filter*>(&bytes[plane / kLanes * command.filter_bytes()]);
    const uint32_t c = output % kPlaneChannels;
    const uint32_t lane = plane % kLanes;
    planes.write(output, filter->bias[c][lane], filter->scale[c][lane],
                 reinterpret_cast<uint8_t*>(filter + 1) + (c * kLanes + lane) * kPlaneChannels, command.kStepBytes);
  }
  return {command, std::move(bytes)};
}

}  // namespace hexane::hvx
