#pragma once

#include <onnx-ml.pb.h>

#include "compiler/import/onnx/onnx.h"

namespace hexane {

// Older models list their weights as inputs too. These are the others.
std::vector<const onnx::ValueInfoProto*> real_inputs(const onnx::GraphProto& graph);

// A graph's inputs, with every dimension fixed as OnnxModel::import describes.
std::vector<TensorSpec> fix_inputs(const onnx::GraphProto& graph, const ShapesByName& shapes);

}  // namespace hexane
