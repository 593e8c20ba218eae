// Which shapes depend on a model's input data, and so can never be taken from a trial run.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>
#include <span>
#include <string>

namespace hexane {

bool is_random(const onnx::NodeProto* node);

// The first node, at any depth, at which data can decide a shape, a branch or a number of iterations. Null if there is
// none. The nodes are in order, and `is_data` tells which of the values that they read from outside are not constant.
const onnx::NodeProto* first_shaped_by_data(std::span<const onnx::NodeProto* const> nodes,
                                            const std::function<bool(const std::string&)>& is_data);

}  // namespace hexane
