// The graph holds only tensors of static shapes. Nodes that give anything else wait here until later ones make such
// tensors of it, and then they all become one node.
#pragma once

#include <onnx-ml.pb.h>

#include <deque>
#include <unordered_map>

#include "compiler/ir/graph.h"

namespace hexane {

class Regions {
 public:
  using Nodes = std::vector<const onnx::NodeProto*>;

  void defer(const onnx::NodeProto& node);
  bool is_deferred(const std::string& value) const { return producers_.contains(value); }
  void settle(const std::string& value) { producers_.erase(value); }

  // The deferred nodes that these values come from, in order.
  Nodes behind(std::vector<std::string> values) const;

 private:
  std::deque<onnx::NodeProto> nodes_;
  std::unordered_map<std::string, size_t> producers_;
};

// An If that runs the nodes whatever `condition` is.
onnx::NodeProto as_one_node(const Regions::Nodes& nodes, const std::vector<std::string>& outputs,
                            const std::string& condition, Names& names);

// With new names for all that it defines, so that its nodes can stand in the graph around it.
onnx::GraphProto with_fresh_names(const onnx::GraphProto& graph, Names& names);

}  // namespace hexane
