#pragma once

#include <onnx-ml.pb.h>

#include "compiler/formats/onnx/onnx.h"

namespace hexane {

// A graph's inputs, with every dimension fixed as OnnxModel::import describes.
std::vector<TensorSpec> fix_inputs(const onnx::GraphProto& graph, const ShapesByName& shapes);

}  // namespace hexane
