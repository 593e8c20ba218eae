// The ranges of values that a package was made for, from its calibration samples and its encodings.
#pragma once

#include <optional>

#include "runtime/base/quantisation.h"
#include "runtime/package/package.h"

namespace hexane {

using ValueRange = IntervalOf<double>;

// The range of a tensor's finite elements, and counts of the others.
struct Extent {
  ValueRange finite{HUGE_VAL, -HUGE_VAL};
  size_t nans = 0;
  size_t infinities = 0;
};
Extent extent_of(const TensorView& tensor);

// Whether the value is a float that the NPU holds quantised.
bool is_encoded(const index::ValueT& value);

// Of an encoded value's integers.
inline DataType quantised_type(const index::ValueT& value) {
  return value.bits > 8 ? DataType::kUint16 : DataType::kUint8;
}

// The value whose integers may stand for a method's input or output. Null if the NPU does not take or give the whole
// of it in one encoding.
const index::ValueT* encoding_of(const index::PlanT& plan, const index::PortT& port);

// The range that the value's encoding can represent.
ValueRange encoded_range(const index::ValueT& value);

// Clamping to this changes no result.
ValueRange clamp_range(const index::ValueT& value);

// What becomes of a method's input, past any casts and reshapes.
struct InputUse {
  const index::ValueT* encoded = nullptr;  // the quantised value that the NPU reads, if there is one
  bool is_index = false;                   // as token ids are, whose size means nothing
};
InputUse use_of(const index::PlanT& plan, const std::string& input);

// Where a value comes from, before any casts and reshapes.
struct ValueSource {
  const index::ValueT* encoded = nullptr;  // the quantised value that the NPU writes, if there is one
  const index::NodeT* node = nullptr;      // null for an input or a constant
};
ValueSource source_of(const index::PlanT& plan, std::string name);

// The range of an input in calibration; or, where the package does not record that, that of its encoding.
std::optional<ValueRange> calibrated_range(const index::PortT& input, const InputUse& use);

}  // namespace hexane
