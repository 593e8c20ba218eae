#include <set>

#include "compiler/import/onnx/inputs.h"
#include "compiler/import/onnx/order.h"
#include "compiler/import/onnx/source.h"
#include "compiler/import/onnx/tensors.h"
#include "compiler/import/onnx/writer.h"

namespace hexane {

std::vector<uint8_t> export_source(const Source& source) {
  onnx::ModelProto model;
  model.ParseFromString(source.header);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("source");

  std::set<std::string> read;
  for (const onnx::NodeProto* node : needed_nodes(source.graph)) {
    *graph.add_node() = *node;
    for (const std::string& name : names_read_by(*node)) read.insert(name);
  }
  for (const onnx::ValueInfoProto& output : source.graph.output()) {
    graph.add_output()->set_name(output.name());
    read.insert(output.name());
  }
  for (const auto& [name, tensor] : source.constants) {
    if (read.contains(name)) write_tensor(name, *tensor, *graph.add_initializer());
  }
  for (const onnx::ValueInfoProto* input : real_inputs(source.graph))
    (*graph.add_input() = *input).mutable_type()->mutable_tensor_type()->clear_shape();
  return serialised(model);
}

}  // namespace hexane
