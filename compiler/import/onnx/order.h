#pragma once

#include <onnx-ml.pb.h>

#include <string>
#include <vector>

namespace hexane {

// The values that a node reads: its inputs, then whatever its subgraphs take from around them.
std::vector<std::string> names_read_by(const onnx::NodeProto& node);

// The nodes that the outputs depend on, each after those it reads from, and otherwise in the file's order.
std::vector<const onnx::NodeProto*> needed_nodes(const onnx::GraphProto& graph);

}  // namespace hexane
