// A model file, brought to one form before any shape is known.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>

#include "compiler/import/onnx/encodings.h"
#include "compiler/import/onnx/onnx.h"

namespace hexane {

// It has no functions, no initialisers in subgraphs, and no 16-bit floats but its own inputs and outputs.
struct Source {
  explicit Source(const ModelFile& file);

  // Null unless the file has the value as a constant.
  const Tensor* constant(const std::string& name) const;

  // These return the new value's name.
  std::string add_constant(const std::string& name_wish, Tensor tensor);
  std::string add_node(const std::string& type, const std::vector<std::string>& inputs,
                       const Attributes& settings = {});
  // `axis` is for several scales. There may be no zero point, or one for all of them.
  std::string dequantised(const std::string& name, const Tensor& scales, const Tensor* zero_points, int64_t axis);

  // Offers each needed node, in order, to `replace`, which returns whether it has added nodes that give its outputs.
  void rewrite(const std::function<bool(const onnx::NodeProto&)>& replace);

  onnx::GraphProto graph;  // without the data of `constants`
  std::map<std::string, std::shared_ptr<const Tensor>> constants;
  aimet::Entries encodings;
  Names names;         // of values, at any depth
  std::string header;  // as Graph has these two
  int opset = 0;
  uint64_t hash = 0;
};

// As OnnxModel::reference describes.
std::vector<uint8_t> export_source(const Source& source);

// The source at these input shapes, as OnnxModel::import describes.
Graph import_source(const Source& source, const ShapesByName& shapes);

}  // namespace hexane
