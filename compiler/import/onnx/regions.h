// The graph holds only tensors of static shapes. A node that gives anything else is deferred until later nodes make
// static tensors of its outputs. That region of nodes then becomes one opaque node.
#pragma once

#include <deque>
#include <unordered_map>

#include "compiler/import/onnx/proto.h"

namespace hexane {

class Regions {
 public:
  void defer(const onnx::NodeProto& node);
  bool is_deferred(const std::string& value) const { return producers_.contains(value); }
  void settle(const std::string& value) { producers_.erase(value); }

  // The deferred nodes that these values come from, in order.
  NodeProtos behind(Strings values) const;

 private:
  std::deque<onnx::NodeProto> nodes_;
  std::unordered_map<std::string, size_t> producers_;
};

// An If that runs the nodes whatever `condition` is.
onnx::NodeProto as_one_node(const NodeProtos& nodes, const Strings& outputs, const std::string& condition,
                            Names& names);

}  // namespace hexane
