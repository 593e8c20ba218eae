#include "compiler/engines/hvx/packing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using wire::ceil_div;
using wire::kLanes;
using wire::kPlaneChannels;

std::span<const int16_t> row_of(const Filters& filters, size_t output) {
  const size_t length = filters.weights.size() / filters.biases.size();
  return filters.weights.subspan(output * length, length);
}

// The kernels multiply stored inputs, so the zero point's part of the sum is taken off the bias. That may wrap, as the
// kernels' sums do; only the final sum has to be in range.
int64_t stored_bias(const Filters& filters, size_t output) {
  const std::span row = row_of(filters, output);
  return filters.biases[output] - std::accumulate(row.begin(), row.end(), int64_t{0}) * filters.input.zero_point;
}

// The largest magnitude of an output's sum, over all possible inputs.
double largest_sum(const Filters& filters, size_t output) {
  int64_t total = 0;
  for (const int16_t weight : row_of(filters, output)) total += std::abs(weight);
  return static_cast<double>(total * filters.input.reach() + std::abs(int64_t{filters.biases[output]}));
}

// The sum of the products of the weights' low bytes and the input's. Those are spread evenly, except that after a
// ReLU half or more of them are zero.
double mean_lowest_product(const Filters& filters, size_t output) {
  double total = 0;
  for (const int16_t weight : row_of(filters, output)) total += static_cast<int8_t>(weight);
  return total * UINT8_MAX / (filters.input.zero_point == 0 ? 5 : 2);
}

uint32_t weight_byte_planes(const Filters& filters) {
  const auto [low, high] = std::ranges::minmax(filters.weights);
  if (high > 0x7f7f) refuse("it has a weight of {} steps; the limit is {}", high, 0x7f7f);
  return low >= INT8_MIN && high <= INT8_MAX ? 1 : 2;
}

// Filters as the kernels see them: in groups of whole planes. Where a group's channels do not fill planes, several
// groups become one, with zero weights between them.
class PlaneFilters {
 public:
  explicit PlaneFilters(const Filters& filters)
      : filters_(filters),
        group_inputs_(filters.inputs / filters.groups),
        group_outputs_(filters.biases.size() / filters.groups) {
    merged_ = kPlaneChannels / std::gcd(std::gcd(group_inputs_, group_outputs_), kPlaneChannels);
    // The last merged group may be short, but not by a whole plane, since the tensors have no such plane.
    const uint32_t missing = groups() * merged_ - filters.groups;
    if (missing * std::max(group_inputs_, group_outputs_) >= kPlaneChannels) merged_ = filters.groups;
  }

  uint32_t groups() const { return ceil_div(filters_.groups, merged_); }
  uint32_t group_planes() const { return ceil_div(merged_ * group_outputs_, kPlaneChannels); }
  uint32_t depth() const { return ceil_div(merged_ * group_inputs_, kPlaneChannels) * filters_.taps; }

  // Writes one byte plane of an output's weights. Each step of four weights goes `step_bytes` after the last.
  void write(uint32_t output, int byte, uint8_t* steps, size_t step_bytes) const {
    const int16_t* weight = row_of(filters_, output).data();
    const uint32_t first_input = output / group_outputs_ % merged_ * group_inputs_;
    for (size_t input = first_input; input < first_input + group_inputs_; ++input) {
      uint8_t* next = steps + input / kPlaneChannels * filters_.taps * step_bytes + input % kPlaneChannels;
      for (uint32_t tap = 0; tap < filters_.taps; ++tap, ++weight, next += step_bytes) {
        *next = byte == 0 ? *weight : (*weight + 0x80) >> 8;  // both bytes are signed
      }
    }
  }

  // For Gemm and Gemv.
  void write(uint32_t output, int32_t& bias, wire::Scale& scale, uint8_t* steps, size_t step_bytes) const {
    write(output, 0, steps, step_bytes);
    bias = static_cast<int32_t>(stored_bias(filters_, output));
    scale = to_scale(filters_.factors[output]);
  }

 private:
  const Filters& filters_;
  uint32_t group_inputs_;
  uint32_t group_outputs_;
  uint32_t merged_;
};

// An output's bias and factor, for a kernel whose factor is only a fraction of 2^31.
struct QuickScale {
  int32_t bias;
  int32_t mantissa;
};

// None if, with so many bits dropped, a sum could overflow or a result be off by more than a sixteenth of a step. The
// factor's own rounding adds a step for every 2^32 of the products' sum.
std::optional<QuickScale> quick_scale(const Filters& filters, size_t output, int drop) {
  constexpr double kHarmless = 1.0 / 16;
  const double factor = std::ldexp(filters.factors[output], drop);
  const double mantissa = std::round(std::ldexp(factor, 31));
  const double rounded = std::ldexp(mantissa, -31);
  const double bias = std::ldexp(filters.biases[output], -drop);
  const double products = std::ldexp(largest_sum(filters, output), -drop) - std::abs(bias);
  const double corrected = mantissa > 0 ? bias * factor / rounded : bias;  // to make up for the factor's rounding
  if (mantissa > INT32_MAX || (drop > 0 && factor > kHarmless) || products + std::abs(corrected) > INT32_MAX - 2)
    return std::nullopt;
  const double offset = std::ldexp(static_cast<double>(stored_bias(filters, output) - filters.biases[output]), -drop);
  return {{static_cast<int32_t>(std::llround(corrected + offset)), static_cast<int32_t>(mantissa)}};
}

// For each output, or none if any has none.
std::optional<std::vector<QuickScale>> quick_scales(const Filters& filters, size_t first, size_t count, auto drop_of) {
  std::vector<QuickScale> scales;
  for (size_t output = first; output < std::min(first + count, filters.biases.size()); ++output) {
    const std::optional<QuickScale> scale = quick_scale(filters, output, drop_of(output));
    if (!scale) return std::nullopt;
    scales.push_back(*scale);
  }
  return scales;
}

void describe_plane(const Filters& filters, size_t first, int quick_drop, wire::WideGemm::Filter& filter) {
  const auto quick = quick_scales(filters, first, kPlaneChannels, [&](size_t) { return quick_drop; });
  std::ranges::fill(filter.drop, quick_drop);
  for (size_t c = 0, output = first; c < kPlaneChannels && output < filters.biases.size(); ++c, ++output) {
    if (quick) {
      filter.bias[c] = (*quick)[c].bias;
      filter.factor[c] = {(*quick)[c].mantissa, 0, 0};
      continue;
    }
    const int drop = filter.drop[c] = bits_to_drop(largest_sum(filters, output));
    filter.bias[c] = static_cast<int32_t>(std::llround(std::ldexp(stored_bias(filters, output), -drop)));
    filter.factor[c] = to_factor(std::ldexp(filters.factors[output], drop));
  }
}

bool is_depthwise(const Filters& filters) {
  return filters.groups == filters.inputs && filters.groups == filters.biases.size();
}

std::vector<uint8_t> zeros(uint64_t bytes) {
  if (bytes > wire::kMaxBufferBytes)
    refuse("its packed weights are over the limit of {}", format_bytes(wire::kMaxBufferBytes));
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

wire::Factor to_factor(double factor) {
  int exponent = 0;
  std::frexp(factor, &exponent);
  const int right = std::clamp(-exponent, -30, 30);
  return {static_cast<int32_t>(std::min<double>(std::round(std::ldexp(factor, 31 + right)), INT32_MAX)),
          static_cast<uint16_t>(std::max(right, 0)), static_cast<uint16_t>(std::max(-right, 0))};
}

// A left shift is limited, so that the product of the two high bytes keeps its place.
int bits_to_drop(double largest_sum) { return std::max(std::ilogb(largest_sum + 1) - 29, -15); }

Packed<wire::WideGemm> pack_for_wide_gemm(const Filters& filters, bool approximate) {
  using wire::WideGemm;
  const PlaneFilters planes(filters);
  if (const size_t length = row_of(filters, 0).size(); length > WideGemm::kMaxLength) {
    refuse("it sums {} products; beyond 8 bits the limit is {}", length, WideGemm::kMaxLength);
  }
  WideGemm command{};
  command.depth = planes.depth();
  command.groups = planes.groups();
  command.group_planes = planes.group_planes();
  command.weight_byte_planes = weight_byte_planes(filters);
  command.first_product = approximate && filters.input.bytes == 2 && command.weight_byte_planes == 2 ? 1 : 0;
  const int quick_drop = WideGemm::quick_drop(filters.input.bytes, command.weight_byte_planes);

  std::vector<uint8_t> bytes = zeros(wire::product(command.groups, command.group_planes, command.filter_bytes()));
  for (uint32_t output = 0; output < filters.biases.size(); ++output) {
    uint8_t* start = &bytes[output / kPlaneChannels * command.filter_bytes()];
    const uint32_t c = output % kPlaneChannels;
    for (uint32_t byte = 0; byte < command.weight_byte_planes; ++byte) {
      planes.write(output, byte, start + WideGemm::filter_bytes(command.depth, byte) + c * kPlaneChannels,
                   wire::Gemm::kStepBytes);
    }
    auto& filter = *reinterpret_cast<WideGemm::Filter*>(start);
    if (c == 0) describe_plane(filters, output, quick_drop, filter);
    if (command.first_product == 1) {
      const int64_t mean = std::llround(std::ldexp(mean_lowest_product(filters, output), -filter.drop[c]));
      filter.bias[c] = static_cast<int32_t>(filter.bias[c] + mean);
    }
  }
  return {command, std::move(bytes)};
}

std::optional<Packed<wire::WideGemv>> pack_for_wide_gemv(const Filters& filters) {
  using wire::WideGemv;
  // Where a factor is large, bits are kept even if the sum could then overflow, and so it is refused.
  const auto drop_of = [&](size_t output) {
    return std::min(bits_to_drop(largest_sum(filters, output)), std::max(-std::ilogb(filters.factors[output]) - 5, 0));
  };
  const auto scales = quick_scales(filters, 0, filters.biases.size(), drop_of);
  // Two products of byte planes may share a sum.
  if (!scales || row_of(filters, 0).size() > wire::WideGemm::kMaxLength / 2) return std::nullopt;
  const PlaneFilters planes(filters);
  WideGemv command{};
  command.depth = planes.depth();
  command.planes = planes.group_planes();
  command.weight_byte_planes = weight_byte_planes(filters);

  std::vector<uint8_t> bytes = zeros(wire::product(command.blocks(), command.filter_bytes()));
  for (uint32_t output = 0; output < filters.biases.size(); ++output) {
    const uint32_t plane = output / kPlaneChannels;
    auto* filter = reinterpret_cast<WideGemv::Filter*>(&bytes[plane / kLanes * command.filter_bytes()]);
    const uint32_t c = output % kPlaneChannels;
    const uint32_t lane = plane % kLanes;
    filter->bias[c][lane] = (*scales)[output].bias;
    filter->drop[c][lane] = drop_of(output);
    filter->mantissa[c][lane] = (*scales)[output].mantissa;
    for (uint32_t byte = 0; byte < command.weight_byte_planes; ++byte) {
      planes.write(
          output, byte,
          reinterpret_cast<uint8_t*>(filter + 1) + byte * wire::Gemv::kStepBytes + (c * kLanes + lane) * kPlaneChannels,
          command.step_bytes());
    }
  }
  return {{command, std::move(bytes)}};
}

std::optional<Packed<wire::WideDepthwise>> pack_for_wide_depthwise(const Filters& filters) {
  using wire::WideDepthwise;
  const bool is_wide = filters.input.bytes > 1;
  if (!is_depthwise(filters) || filters.taps > WideDepthwise::kMaxTaps || (!is_wide && weight_byte_planes(filters) > 1))
    return std::nullopt;
  const int boost = std::max(std::ilogb(std::ranges::max(filters.factors) * (1 + 0x1p-30)) + 1, 0);
  const auto scales = quick_scales(filters, 0, filters.groups, [&](size_t) { return -boost; });
  if (!scales || boost > static_cast<int>(WideDepthwise::kMaxBoost)) return std::nullopt;
  WideDepthwise command{};
  command.planes = ceil_div(filters.groups, kPlaneChannels);
  command.rows = filters.taps;
  command.columns = 1;
  command.boost = boost;

  std::vector<uint8_t> bytes = zeros(wire::product(command.planes, command.filter_bytes()));
  for (uint32_t output = 0; output < filters.groups; ++output) {
    auto* filter = reinterpret_cast<WideDepthwise::Filter*>(&bytes[output / kPlaneChannels * command.filter_bytes()]);
    const uint32_t c = output % kPlaneChannels;
    filter->bias[c] = (*scales)[output].bias >> boost;
    filter->mantissa[c] = (*scales)[output].mantissa;
    for (uint32_t tap = 0; const int16_t weight : row_of(filters, output)) {
      if (is_wide) {
        reinterpret_cast<int16_t*>(filter + 1)[tap * kPlaneChannels + c % 2 * 2 + c / 2] = weight;
      } else {
        reinterpret_cast<int8_t*>(filter + 1)[(tap / 2 * kPlaneChannels + c) * 4 + c / 2 * 2 + tap % 2] =
            static_cast<int8_t>(weight);
      }
      ++tap;
    }
  }
  return {{command, std::move(bytes)}};
}

bool suits_gemm(const Filters& filters) {
  for (size_t output = 0; output < filters.biases.size(); ++output) {
    if (largest_sum(filters, output) > INT32_MAX) return false;
  }
  return filters.input.bytes == 1 && weight_byte_planes(filters) == 1;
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

std::optional<Packed<wire::Depthwise>> pack_for_depthwise(const Filters& filters, const wire::Im2col& im2col) {
  constexpr uint32_t kSize = wire::Depthwise::kSize;
  const uint32_t dilation = im2col.x.dilation;
  const auto suits = [&](const wire::Axis& axis) {
    return axis.kernel == kSize && axis.stride == 1 && axis.dilation == dilation && axis.pad == dilation &&
           axis.input == axis.output;
  };
  if (!is_depthwise(filters) || im2col.batch != 1 || !suits(im2col.y) || !suits(im2col.x) ||
      dilation > wire::Depthwise::kMaxDilation || im2col.x.input > wire::Depthwise::kMaxWidth)
    return std::nullopt;

  wire::Depthwise command{im2col.input, {},          {}, im2col.planes, im2col.y.input, im2col.x.input,
                          dilation,     im2col.fill, {}};
  command.by_rows = command.is_small();
  std::vector<wire::Depthwise::Filter> planes(ceil_div(filters.groups, kPlaneChannels));
  for (uint32_t output = 0; output < filters.groups; ++output) {
    wire::Depthwise::Filter& filter = planes[output / kPlaneChannels];
    const uint32_t c = output % kPlaneChannels;
    filter.bias[c] = static_cast<int32_t>(stored_bias(filters, output));
    filter.scale[c] = to_scale(filters.factors[output]);
    if (filter.scale[c].boost() != 0) return std::nullopt;
    for (uint32_t tap = 0; tap < kSize * kSize; ++tap) {
      const auto [line, place] =
          command.by_rows != 0 ? std::pair(tap / kSize, tap % kSize) : std::pair(tap % kSize, tap / kSize);
      filter.weights[line][c][filter.place(place, c)] = static_cast<int8_t>(row_of(filters, output)[tap]);
    }
  }
  const Bytes bytes = bytes_of(planes);
  return {{command, {bytes.begin(), bytes.end()}}};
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
