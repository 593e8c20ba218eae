// Appends nodes and constants to an ONNX graph, under names that a graph's own values do not have.
#pragma once

#include "compiler/import/onnx/proto.h"

namespace hexane {

class GraphWriter {
 public:
  GraphWriter(const Graph& graph, onnx::GraphProto& proto) : graph_(graph), proto_(proto) {}

  std::string fresh_name(const std::string& near);
  onnx::NodeProto& emit(const std::string& type, const Strings& inputs, const std::string& output,
                        const Attributes& attributes = {});
  onnx::NodeProto& reshape(const std::string& input, const Shape& shape, const std::string& output);
  // Integers of 4 `bits` are packed in pairs.
  std::string constant(const std::string& near, const Tensor& tensor, int bits = 0);

  // Writes an op of Trait::kPositional as it is at the start of a text, where its state holds nothing. Returns the ONNX
  // node that does the work. In positional.cc.
  onnx::NodeProto& write_positional(const Node& node, const Strings& inputs, const std::string& output);

 protected:
  const Graph& graph_;
  onnx::GraphProto& proto_;
  std::string node_prefix_;

 private:
  size_t count_ = 0;  // of the names made so far
};

}  // namespace hexane
