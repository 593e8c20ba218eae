#include "compiler/import/onnx/subgraph_macs.h"

#include <map>

#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/macs.h"
#include "compiler/import/onnx/node.h"
#include "compiler/import/onnx/order.h"
#include "compiler/import/onnx/probe.h"
#include "compiler/ir/builder.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// Finds shapes one node at a time. A copy is an inner scope.
class MacCounter {
 public:
  explicit MacCounter(const Graph& outer) { scope_.onnx = outer.onnx; }

  void define(const std::string& name, Value value) {
    value.name = name;
    value.qdq.reset();
    ids_[name] = scope_.add_value(std::move(value));
  }

  // What cannot be counted, as for want of a shape, is left out.
  double count(const onnx::NodeProto& proto) {
    double macs = 0;
    try {
      macs = count_subgraphs(proto);
      macs += define_outputs(proto);
    } catch (const std::exception& error) {
      log::debug("while counting the work of node '{}' ({}): {}", proto.name(), proto.op_type(), error.what());
    }
    return macs;
  }

 private:
  const Value* find(const std::string& name) const {
    return ids_.contains(name) ? &scope_.values[ids_.at(name)] : nullptr;
  }

  double count(const onnx::GraphProto& body) {
    double macs = 0;
    for (const onnx::NodeProto* node : needed_nodes(body)) macs += count(*node);
    return macs;
  }

  double count_subgraphs(const onnx::NodeProto& proto) const {
    double most = 0;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (!attribute.has_g()) continue;
      MacCounter inner = *this;
      const double iterations = proto.op_type() == "Loop"   ? inner.enter_loop(proto, attribute.g())
                                : proto.op_type() == "Scan" ? inner.enter_scan(proto, attribute.g())
                                                            : 1;
      most = std::max(most, iterations * inner.count(attribute.g()));
    }
    return most;
  }

  // These define the body's inputs as the first iteration has them, and return the number of iterations. A loop that
  // only its condition ends has a huge limit or none, and counts once.
  double enter_loop(const onnx::NodeProto& proto, const onnx::GraphProto& body) {
    constexpr int64_t kNoLimit = INT32_MAX;
    const std::optional<Shape> limit =
        ids_.contains(input_at(proto, 0)) ? integers_of(scope_, ids_[proto.input(0)]) : std::nullopt;
    for (int i = 0; i < body.input_size(); ++i) {
      const std::string& name = body.input(i).name();
      if (i < 2) {
        define_constant(name, i == 0 ? Tensor(DataType::kInt64, {}) : make_tensor<uint8_t>(DataType::kBool, {}, {1}));
      } else if (const Value* first = find(input_at(proto, i))) {
        define(name, *first);
      }
    }
    return limit && limit->size() == 1 && limit->front() < kNoLimit ? static_cast<double>(limit->front()) : 1;
  }

  double enter_scan(const onnx::NodeProto& proto, const onnx::GraphProto& body) {
    const int64_t states = body.input_size() - integer_attribute(proto, "num_scan_inputs", 0);
    const Shape axes = read_attributes(proto).integers("scan_input_axes");
    int64_t iterations = 1;
    for (int i = 0; i < body.input_size(); ++i) {
      const Value* whole = find(input_at(proto, i));
      if (whole == nullptr) continue;
      TensorSpec spec = *whole;
      const int64_t scanned = i - states;
      const std::optional<size_t> axis =
          index_within(scanned >= 0 && scanned < std::ssize(axes) ? axes[scanned] : 0, spec.shape.size());
      if (scanned >= 0 && axis) {
        iterations = spec.shape[*axis];
        spec.shape.erase(spec.shape.begin() + static_cast<ptrdiff_t>(*axis));
      }
      define(body.input(i).name(), {spec});
    }
    return static_cast<double>(iterations);
  }

  void define_constant(const std::string& name, Tensor tensor) {
    TensorSpec spec{name, tensor.type(), tensor.shape()};
    define(name, {std::move(spec), std::make_shared<Tensor>(std::move(tensor))});
  }

  // Returns the node's own MACs.
  double define_outputs(const onnx::NodeProto& proto) {
    Node node = read_opaque(proto);
    node.name = "counted";
    for (const std::string& name : names_read_by(proto)) {
      if (!ids_.contains(name)) fail("'{}' is not a tensor of a known shape", name);
      node.inputs.push_back(ids_[name]);
    }
    std::vector<std::string> outputs(proto.output().begin(), proto.output().end());
    std::erase(outputs, "");
    const Probe probe(scope_, node, outputs);
    if (outputs.empty() || !probe.gives_tensors()) return 0;

    const auto is_constant = [&](ValueId id) { return scope_.values[id].constant != nullptr; };
    if (proto.op_type() == "Shape" || proto.op_type() == "Size" || std::ranges::all_of(node.inputs, is_constant)) {
      for (size_t i = 0; Tensor& result : probe.evaluate()) define_constant(outputs[i++], std::move(result));
    } else {
      Probe::Specs specs = probe.inferred();
      if (!specs) specs = probe.observed();
      if (!specs) return 0;
      for (const TensorSpec& spec : *specs) define(spec.name, {spec});
    }
    node.outputs = {ids_[outputs.front()]};
    return onnx_macs(scope_, node);
  }

  Graph scope_;
  std::map<std::string, ValueId> ids_;
};

}  // namespace

double count_macs(std::span<const onnx::NodeProto* const> nodes, const Graph& graph, std::span<const ValueId> inputs) {
  MacCounter counter(graph);
  for (const ValueId id : inputs) counter.define(graph.values[id].name, graph.values[id]);
  double macs = 0;
  for (const onnx::NodeProto* node : nodes) macs += counter.count(*node);
  return macs;
}

}  // namespace hexane
