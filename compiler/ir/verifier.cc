// Checks the invariants that every pass must keep.
#include <memory_resource>
#include <unordered_set>

#include "compiler/ir/graph.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

void check_against_op_table(const Graph& graph, const Node& node) {
  const OpInfo& op = info(node.op);
  for (const auto& [name, value] : node.attributes) {
    if (!op.has_attribute(name)) fail("its op has no attribute '{}'", name);
  }
  // ONNX Runtime lets empty inputs break the rules, as in a Concat.
  const auto is_empty = [&](ValueId id) { return element_count(graph.values[id].shape) == 0; };
  if (op.shape == nullptr || !node.output(0) || std::ranges::any_of(node.inputs, is_empty)) return;
  const Shape& shape = graph.values[node.outputs[0]].shape;
  if (const Shape expected = op.shape(graph, node).value_or(shape); shape != expected)
    fail("its output is {}, but its inputs give {}", to_string(shape), to_string(expected));
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  std::pmr::monotonic_buffer_resource arena;  // this runs after every pass, and would otherwise fragment the heap
  std::pmr::unordered_set<std::string_view> value_names(graph.values.size(), &arena);
  std::pmr::unordered_set<std::string_view> node_names(graph.nodes.size(), &arena);
  const auto define = [&](ValueId id) {
    const std::string& name = graph.values.at(id).name;
    if (defined[id]) fail("'{}' is defined twice", name);
    if (!value_names.insert(name).second) fail("two values are named '{}'", name);
    defined[id] = true;
  };
  const auto read = [&](ValueId id) {
    const Value& value = graph.values.at(id);
    if (defined[id]) return;
    if (value.is_computed()) fail("'{}' is read before it is defined", value.name);
    define(id);
  };

  std::ranges::for_each(graph.inputs, define);
  for (const Node& node : graph.nodes) {
    try {
      if (!node_names.insert(node.name).second) fail("another node has the same name");
      if (node.outputs.empty()) fail("it has no output");
      std::ranges::for_each(node.inputs, read);
      std::ranges::for_each(node.outputs, define);
      if (node.op != Op::kOpaque) check_against_op_table(graph, node);
    } catch (const std::exception& error) {  // unlike `within`, this describes only the node that fails
      fail("{}: {}", node.description(), error.what());
    }
  }
  std::ranges::for_each(graph.outputs, read);
}

}  // namespace hexane
