// Outputs whose length depends on the data, as the boxes that a detector keeps do. Each is padded to a bound, and its
// true length becomes a further output.
#pragma once

#include "compiler/import/onnx/proto.h"

namespace hexane {

// The same nodes, but every NonZero, Compress and NonMaxSuppression picks all that it could, up to `most`. The shapes
// that follow are then those of the largest case, whatever the data.
std::vector<onnx::NodeProto> picking_all(const NodeProtos& nodes, int64_t most, int opset, Names& names);

// The one axis along which some trials' results differ. If none does, it is the one that the model leaves open, or else
// the first. Trials of another rank than the first are dropped, since a Squeeze may have met a length of one.
std::optional<size_t> varying_axis(std::vector<TensorSpec>& trials, const Shape& declared);

struct Padding {
  TensorSpec padded;
  size_t axis;
  std::string length;  // the name of a new value
};

// The same nodes, with these of their values padded with zeros. One that is longer than its bound is left so.
std::vector<onnx::NodeProto> with_padding(const NodeProtos& nodes, std::span<const Padding> paddings, Names& names);

}  // namespace hexane
