// ONNX, in and out.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/graph/graph.h"

namespace hexane {

using ShapesByName = std::map<std::string, Shape>;

class OnnxModel {
 public:
  explicit OnnxModel(const Path& path);
  ~OnnxModel();

  // Of the file and its external data.
  uint64_t hash() const;

  // The model at these input shapes, with its constants folded. An input that is not named keeps the model's shape,
  // with a batch of 1 if that is left open.
  Graph import(const ShapesByName& shapes) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A model that runs `nodes`, with QuantizeLinear and DequantizeLinear around the quantised ones. ONNX Runtime is left
// to infer the types of all values but the inputs and the `declared`.
std::vector<uint8_t> export_onnx(const Graph& graph, std::span<const Node> nodes, const std::vector<ValueId>& inputs,
                                 const std::vector<ValueId>& outputs, const std::vector<ValueId>& declared = {});

}  // namespace hexane
