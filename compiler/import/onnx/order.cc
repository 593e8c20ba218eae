#include "compiler/import/onnx/order.h"

#include <map>
#include <set>
#include <unordered_map>

#include "runtime/base/error.h"

namespace hexane {
namespace {

// Protobuf limits the nesting to 100.
void add_captured(const onnx::GraphProto& graph, std::vector<std::string>& names) {
  std::set<std::string> local;
  for (const auto& input : graph.input()) local.insert(input.name());
  for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
  for (const auto& node : graph.node()) local.insert(node.output().begin(), node.output().end());
  for (const auto& node : graph.node()) {
    for (const std::string& name : names_read_by(node)) {
      if (local.insert(name).second) names.push_back(name);
    }
  }
  for (const auto& output : graph.output()) {
    if (local.insert(output.name()).second) names.push_back(output.name());
  }
}

}  // namespace

std::vector<std::string> names_read_by(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  std::erase(names, "");
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) add_captured(attribute.g(), names);
  }
  return names;
}

std::vector<const onnx::NodeProto*> needed_nodes(const onnx::GraphProto& graph) {
  std::unordered_map<std::string, int> producer;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty() && !producer.emplace(name, i).second) fail("two nodes produce '{}'", name);
    }
  }

  std::map<int, size_t> waits;  // of each needed node, for other nodes
  std::map<int, std::vector<int>> readers;
  std::vector<int> unvisited;
  const auto need = [&](const std::string& name) {
    const auto found = producer.find(name);
    if (found == producer.end()) return -1;
    if (waits.emplace(found->second, 0).second) unvisited.push_back(found->second);
    return found->second;
  };
  for (const auto& output : graph.output()) need(output.name());
  std::set<int> ready;
  while (!unvisited.empty()) {
    const int node = unvisited.back();
    unvisited.pop_back();
    for (const std::string& name : names_read_by(graph.node(node))) {
      if (const int source = need(name); source >= 0) {
        readers[source].push_back(node);
        ++waits[node];
      }
    }
    if (waits[node] == 0) ready.insert(node);
  }

  std::vector<const onnx::NodeProto*> order;
  while (!ready.empty()) {
    const int node = ready.extract(ready.begin()).value();
    order.push_back(&graph.node(node));
    for (const int reader : readers[node]) {
      if (--waits[reader] == 0) ready.insert(reader);
    }
  }
  if (order.size() != waits.size()) fail("the graph has a cycle");
  return order;
}

}  // namespace hexane
