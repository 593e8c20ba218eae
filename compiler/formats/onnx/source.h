// A model file, brought to one form before any shape is known.
#pragma once

#include <onnx-ml.pb.h>

#include "compiler/formats/onnx/onnx.h"

namespace hexane {

// It has no functions, no initialisers in subgraphs, and no 16-bit floats but its own inputs and outputs.
struct Source {
  explicit Source(const Path& path);

  onnx::GraphProto graph;  // without the data of `constants`
  std::map<std::string, std::shared_ptr<const Tensor>> constants;
  Names names;         // of values, at any depth
  std::string header;  // as Graph has these two
  int opset = 0;
  uint64_t hash = 0;
};

// The source at these input shapes, as OnnxModel::import describes.
Graph import_source(const Source& source, const ShapesByName& shapes);

}  // namespace hexane
