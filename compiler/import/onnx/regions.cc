#include "compiler/import/onnx/regions.h"

#include <set>

namespace hexane {

void Regions::defer(const onnx::NodeProto& node) {
  for (const std::string& output : node.output()) {
    if (!output.empty()) producers_[output] = nodes_.size();
  }
  nodes_.push_back(node);
}

NodeProtos Regions::behind(Strings values) const {
  std::set<size_t> positions;
  while (!values.empty()) {
    const auto producer = producers_.find(values.back());
    values.pop_back();
    if (producer != producers_.end() && positions.insert(producer->second).second)
      std::ranges::move(names_read_by(nodes_[producer->second]), std::back_inserter(values));
  }
  NodeProtos nodes;
  for (const size_t position : positions) nodes.push_back(&nodes_[position]);
  return nodes;
}

onnx::NodeProto as_one_node(const NodeProtos& nodes, const Strings& outputs, const std::string& condition,
                            Names& names) {
  onnx::GraphProto body;
  body.set_name("region");
  for (const onnx::NodeProto* node : nodes) body.add_node()->CopyFrom(*node);
  for (const std::string& output : outputs) body.add_output()->set_name(output);

  onnx::NodeProto node = make_node("If", {condition}, "");
  node.mutable_output()->Assign(outputs.begin(), outputs.end());
  for (const char* branch : {"then_branch", "else_branch"})
    *add_attribute(node, branch, onnx::AttributeProto::GRAPH).mutable_g() = with_fresh_names(body, names);
  return node;
}

}  // namespace hexane
