#include "compiler/import/onnx/regions.h"

#include <map>
#include <set>

#include "compiler/import/onnx/node.h"
#include "compiler/import/onnx/order.h"

namespace hexane {

void Regions::defer(const onnx::NodeProto& node) {
  for (const std::string& output : node.output()) {
    if (!output.empty()) producers_[output] = nodes_.size();
  }
  nodes_.push_back(node);
}

Regions::Nodes Regions::behind(std::vector<std::string> values) const {
  std::set<size_t> positions;
  while (!values.empty()) {
    const auto producer = producers_.find(values.back());
    values.pop_back();
    if (producer != producers_.end() && positions.insert(producer->second).second)
      std::ranges::move(names_read_by(nodes_[producer->second]), std::back_inserter(values));
  }
  Nodes nodes;
  for (const size_t position : positions) nodes.push_back(&nodes_[position]);
  return nodes;
}

onnx::NodeProto as_one_node(const Regions::Nodes& nodes, const std::vector<std::string>& outputs,
                            const std::string& condition, Names& names) {
  onnx::GraphProto body;
  body.set_name("region");
  for (const onnx::NodeProto* node : nodes) body.add_node()->CopyFrom(*node);
  for (const std::string& output : outputs) body.add_output()->set_name(output);

  onnx::NodeProto node = make_node("If", {condition}, "");
  node.mutable_output()->Assign(outputs.begin(), outputs.end());
  for (const char* branch : {"then_branch", "else_branch"}) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(branch);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    *attribute.mutable_g() = with_fresh_names(body, names);
  }
  return node;
}

onnx::GraphProto with_fresh_names(const onnx::GraphProto& graph, Names& names) {
  onnx::GraphProto result = graph;
  std::map<std::string, std::string> fresh;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) fresh[output] = output.empty() ? "" : names.unique(output);
  }
  const auto rename = [&](std::string& name) {
    if (fresh.contains(name)) name = fresh[name];
  };
  for (onnx::NodeProto& node : *result.mutable_node()) for_each_name(node, rename);
  for (onnx::ValueInfoProto& output : *result.mutable_output()) rename(*output.mutable_name());
  return result;
}

}  // namespace hexane
