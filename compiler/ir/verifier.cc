#include "compiler/ir/verifier.h"

#include <unordered_set>

#include "runtime/base/error.h"

namespace hexane {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), defined_(graph.values.size()) {}

  void run() {
    for (const ValueId id : graph_.inputs) define(id);
    for (const Node& node : graph_.nodes) {
      try {
        check(node);
      } catch (const std::exception& error) {  // unlike `within`, this describes only the node that fails
        fail("{}: {}", node.description(), error.what());
      }
    }
    for (const ValueId id : graph_.outputs) read(id);
  }

 private:
  void define(ValueId id) {
    const std::string& name = graph_.values.at(id).name;
    if (defined_[id]) fail("'{}' is defined twice", name);
    if (!value_names_.insert(name).second) fail("two values are named '{}'", name);
    defined_[id] = true;
  }

  void read(ValueId id) {
    const Value& value = graph_.values.at(id);
    if (defined_[id]) return;
    if (value.is_computed()) fail("'{}' is read before it is defined", value.name);
    define(id);
  }

  void check(const Node& node) {
    if (!node_names_.insert(node.name).second) fail("another node has the same name");
    if (node.outputs.empty()) fail("it has no output");
    for (const ValueId id : node.inputs) read(id);
    for (const ValueId id : node.outputs) define(id);
    if (node.op == Op::kOpaque) return;

    const OpInfo& op = info(node.op);
    for (const auto& [name, value] : node.attributes) {
      if (!op.has_attribute(name)) fail("its op has no attribute '{}'", name);
    }
    // ONNX Runtime lets empty inputs break the rules, as in a Concat.
    const auto is_empty = [&](ValueId id) { return element_count(graph_.values[id].shape) == 0; };
    if (op.shape == nullptr || !node.output(0) || std::ranges::any_of(node.inputs, is_empty)) return;
    const Shape& shape = graph_.values[node.outputs[0]].shape;
    if (const Shape expected = op.shape(graph_, node).value_or(shape); shape != expected)
      fail("its output is {}, but its inputs give {}", to_string(shape), to_string(expected));
  }

  const Graph& graph_;
  std::vector<bool> defined_;
  std::unordered_set<std::string_view> value_names_;
  std::unordered_set<std::string_view> node_names_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).run(); }

}  // namespace hexane
