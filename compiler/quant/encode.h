// Gives a method's values their encodings, and quantises its constants.
#pragma once

#include "compiler/quant/calibration/ranges.h"
#include "compiler/quant/weights/weights.h"
#include "compiler/quant/widths.h"
#include "runtime/base/arrays.h"

namespace hexane {

// Clamping a value to its range changes no output (a Sigmoid is flat beyond it, say), so its encoding may saturate
// there.
using ClampRanges = std::map<ValueId, Interval>;

struct Encoded {
  Graph graph;
  ClampRanges clamp_ranges;
  std::vector<double> weight_noise;  // for each node: what its weights' rounding adds to the variance of an output
};

// These two are for an unsigned encoding with one scale.
inline Tensor quantised(const Tensor& real, const Encoding& encoding) {
  const auto store = [&](float x) { return quantise_to<uint16_t>(x, encoding.scale(), encoding.zero_point); };
  if (encoding.bits > 8) return mapped<uint16_t>(real, DataType::kUint16, store);
  return mapped<uint8_t>(real, DataType::kUint8, [&](float x) { return std::min<int>(store(x), UINT8_MAX); });
}

inline Tensor dequantised(const Tensor& stored, const Encoding& encoding) {
  const auto decode = [&](int x) { return static_cast<float>(x - encoding.zero_point) * encoding.scale(); };
  return encoding.bits == 8 ? mapped<float, uint8_t>(stored, DataType::kFloat32, decode)
                            : mapped<float, uint16_t>(stored, DataType::kFloat32, decode);
}

inline ValueId add_encoded_constant(Graph& graph, const std::string& name, Tensor stored, Encoding encoding) {
  const ValueId id = graph.add_constant(name, std::move(stored));
  graph.values[id].encoding = std::move(encoding);
  return id;
}

// The method at these widths, as Quantised::methods describes it.
Encoded encode(const Ranges& ranges, const Widths& widths, const Capabilities& capabilities, WeightRounder& rounder);

}  // namespace hexane
