// Checks nodes by themselves, many to a model.
#include <set>
#include <utility>

#include "compiler/engines/qnn/checks/checks.h"
#include "compiler/engines/qnn/checks/tolerance.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// In emulation_cost's units.
constexpr double kCheckCost = 4e6;
constexpr double kRepeatsCost = 2e8;
constexpr double kFloatGroupCost = 4e9;

// Nodes with values of their own, so that many checks can share a model.
struct NodeCheck {
  std::vector<size_t> positions;
  std::vector<Node> nodes = {};
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> originals = {};  // the graph's values that `inputs` are copies of
  std::vector<ValueId> outputs = {};
  std::vector<Tensor> data = {};
  bool stands_for_float = false;
};

// Two nodes with the same signature get the same kernel.
std::string signature_of(const Graph& graph, const Node& node) {
  std::string text = formatted("{} {} {} {}", node.type(), node.relu, node.quantised, attributes_text(node));
  for (const ValueId id : values_of(node)) {
    const Value& value = graph.values[id];
    text += formatted(" {}:{}:{}", info(value.type).name, to_string(value.shape),
                      value.encoding ? value.encoding->bits : 0);
    if (value.constant && value.type == DataType::kInt64) text += formatted("={}", hash(value.constant->bytes()));
  }
  for (const auto& [input, encoding] : node.conversions) text += formatted(" {}>{}", input, encoding.bits);
  return text;
}

// Adds a model's input or output that holds a value's stored integers.
ValueId add_stored_port(Graph& graph, ValueId like) {
  const ValueId id = add_copy(graph, like, "/stored");
  graph.values[id].type = graph.values[id].encoding->stored_type();
  graph.values[id].stays_quantised = true;
  return id;
}

class NodeChecker {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a package must not depend on chance
  NodeChecker(const CheckContext& context, Variant variant)
      : context_(context), variant_(variant), graph_(context.graph) {}

  const Graph& graph() const { return graph_; }

  NodeCheck of_node(size_t position) {
    const Node& node = context_.graph.nodes[position];
    NodeCheck check{{position}, {cropped(graph_, node, kCheckCost)}};
    check.outputs = check.nodes[0].outputs;
    for (size_t i = 0; const ValueId id : check.nodes[0].inputs) {
      const ValueId original = node.inputs[i++];
      if (graph_.values[id].constant || std::ranges::count(check.inputs, id) > 0) continue;
      check.inputs.push_back(id);
      check.originals.push_back(original);
    }
    return check;
  }

  // The check includes the QDQ pairs around the group, since QNN may merge them into its nodes.
  NodeCheck of_group(const std::vector<size_t>& positions, const Flow& flow) {
    const Graph& whole = context_.graph;
    const Partition partition = partition_of(whole, positions);
    NodeCheck check{.positions = positions, .originals = partition.inputs, .stands_for_float = true};
    std::map<ValueId, ValueId> own;
    const auto copy_of = [&](ValueId id) {
      if (whole.values[id].constant) return id;
      return own.contains(id) ? own[id] : own[id] = add_copy(graph_, id);
    };
    for (const size_t position : positions) {
      Node& node = check.nodes.emplace_back(whole.nodes[position]);
      for (auto* ids : {&node.inputs, &node.outputs}) std::ranges::transform(*ids, ids->begin(), copy_of);
    }
    const auto is_quantised = [](const Node* node) { return node->quantised; };
    const auto round = [&](ValueId id) { graph_.values[own[id]].qdq = whole.values[id].encoding; };
    for (const ValueId id : partition.inputs) {
      check.inputs.push_back(own[id]);
      if (std::ranges::count(whole.inputs, id) == 0) round(id);
    }
    for (const ValueId id : partition.outputs) {
      check.outputs.push_back(own[id]);
      if (!flow.is_output(id) && std::ranges::all_of(flow.readers(id), is_quantised)) round(id);
    }
    return check;
  }

  Reasons run(std::span<NodeCheck> checks) {
    constexpr size_t kBatch = 64;
    Reasons reasons;
    if (!checks.empty()) gather_data(checks);
    for (size_t start = 0; start < checks.size(); start += kBatch)
      run_batch(checks.subspan(start, std::min(kBatch, checks.size() - start)), reasons);
    return reasons;
  }

 private:
  void gather_data(std::span<NodeCheck> checks) const {
    std::vector<ValueId> wanted;
    for (const NodeCheck& check : checks) wanted.insert(wanted.end(), check.originals.begin(), check.originals.end());
    context_.examples.observe(wanted, [&](std::span<const TensorView> views) {
      for (size_t i = 0; NodeCheck& check : checks) {
        for (const ValueId id : check.inputs) check.data.push_back(cropped(views[i++], graph_.values[id].shape));
      }
      return false;
    });
  }

  static NodeCheck joined(std::span<const NodeCheck> checks) {
    NodeCheck all;
    const auto extend = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
    for (const NodeCheck& check : checks) {
      extend(all.positions, check.positions);
      extend(all.nodes, check.nodes);
      extend(all.inputs, check.inputs);
      extend(all.outputs, check.outputs);
      extend(all.data, check.data);
    }
    return all;
  }

  // Quantised values pass as their stored integers, as they would between nodes; or else as floats.
  std::vector<Tensor> emulate(NodeCheck check, bool as_stored) const {
    Graph graph = graph_;
    std::vector<Node> nodes;
    std::set<ValueId> stored;
    for (size_t i = 0; const Node& node : check.nodes) {
      const Node& source = context_.examples.graph().nodes[check.positions[i++]];
      std::ranges::move(legalise(graph, node, source, context_.architecture, variant_), std::back_inserter(nodes));
      for (const ValueId id : activations_of(graph, node)) {
        if (as_stored && encoding_in(graph, node, id)) stored.insert(id);
      }
    }
    for (size_t i = 0; i < check.inputs.size(); ++i) {
      const ValueId id = check.inputs[i];
      if (!stored.contains(id)) continue;
      check.data[i] = quantised(check.data[i], *graph.values[id].encoding);
      check.inputs[i] = add_stored_port(graph, id);
      nodes.insert(nodes.begin(), quantised_node("", Op::kReshape, {check.inputs[i]}, id));
    }
    std::vector<ValueId> ports = check.outputs;
    for (ValueId& id : ports) {
      if (!stored.contains(id)) continue;
      const ValueId own = std::exchange(id, add_stored_port(graph, id));
      nodes.push_back(quantised_node("", Op::kReshape, {own}, id));
    }
    for (size_t i = 0; Node& node : nodes) node.name = formatted("probe{}", i++);

    const OnnxBytes model = export_for_qnn(graph, nodes, check.inputs, ports, context_.architecture);
    std::vector<Tensor> results = context_.backend.emulate(model, check.data, graph.specs(ports));
    for (size_t i = 0; i < ports.size(); ++i) {
      if (ports[i] != check.outputs[i]) results[i] = dequantised(results[i], *graph.values[ports[i]].encoding);
    }
    return results;
  }

  // A batch that fails is halved until the failing check is alone. QNN may have failed on the Reshapes that pass stored
  // integers, and not on the node, so that check has one more try without them.
  void run_batch(std::span<const NodeCheck> checks, Reasons& reasons, bool as_stored = true) {
    const NodeCheck all = joined(checks);
    try {
      compare(checks, all, emulate(all, as_stored), reasons);
    } catch (const ModelError& error) {
      if (checks.size() == 1) return as_stored ? run_batch(checks, reasons, false) : reject(all, error.what(), reasons);
      run_batch(checks.first(checks.size() / 2), reasons);
      run_batch(checks.subspan(checks.size() / 2), reasons);
    }
  }

  void compare(std::span<const NodeCheck> checks, const NodeCheck& all, const std::vector<Tensor>& actual,
               Reasons& reasons) {
    std::vector<Tensor> noisy_data;
    for (const NodeCheck& check : checks) {
      for (size_t i = 0; i < check.inputs.size(); ++i)
        noisy_data.push_back(dithered(check.data[i], coarsest_encoding(graph_, check.nodes, check.inputs[i]), random_));
    }
    const Interpreter interpreter(graph_, all.nodes, all.inputs, all.outputs);
    const std::vector<Tensor> expected = ort::outputs_of(interpreter, all.data);
    const std::vector<Tensor> noisy = ort::outputs_of(interpreter, noisy_data);
    for (size_t i = 0; const NodeCheck& check : checks) {
      for (const ValueId id : check.outputs) {
        if (check.stands_for_float) {
          const std::optional<Encoding>& qdq = graph_.values[id].qdq;
          if (const auto error = departure_from_float(actual[i], expected[i], qdq ? qdq->scale() : 0))
            reject(check, formatted("FP16 would leave a result {}", *error), reasons);
        } else if (const auto error = disagreement(check.nodes[0].description(), actual[i], expected[i], noisy[i],
                                                   encoding_in(graph_, check.nodes[0], id))) {
          reject(check, formatted("QNN computes it wrongly ({} on its emulator)", *error), reasons);
        }
        ++i;
      }
    }
  }

  static void reject(const NodeCheck& check, const std::string& reason, Reasons& reasons) {
    for (const size_t position : check.positions) reasons.emplace(position, reason);
  }

  const CheckContext& context_;
  Variant variant_;
  Graph graph_;
  std::mt19937 random_;
};

}  // namespace

Reasons check_nodes(const CheckContext& context, const std::vector<size_t>& positions, Variant variant) {
  NodeChecker checker(context, variant);
  std::vector<NodeCheck> chosen;
  std::map<size_t, std::string> signatures;
  std::map<std::string, std::vector<NodeCheck>> spared;
  double budget = kRepeatsCost;
  for (const size_t position : positions) {
    NodeCheck check = checker.of_node(position);
    const double cost = emulation_cost(checker.graph(), check.nodes[0]);
    // A Reshape cannot be cropped, and does next to nothing.
    if (check.nodes[0].op == Op::kReshape && cost > kCheckCost) continue;
    const auto [kind, is_first] =
        spared.try_emplace(signatures[position] = signature_of(checker.graph(), check.nodes[0]));
    if (!is_first) budget -= cost;
    (is_first || budget >= 0 ? chosen : kind->second).push_back(std::move(check));
  }
  Reasons reasons = checker.run(chosen);

  std::vector<NodeCheck> repeats;
  for (const auto& [position, reason] : reasons)
    std::ranges::move(std::exchange(spared[signatures[position]], {}), std::back_inserter(repeats));
  reasons.merge(checker.run(repeats));
  return reasons;
}

Reasons check_float_groups(const CheckContext& context, const std::vector<std::vector<size_t>>& groups) {
  NodeChecker checker(context, Variant::kFast);
  const Flow flow(context.graph);
  std::vector<NodeCheck> checks;
  for (const std::vector<size_t>& group : groups) {
    double cost = 0;
    for (const size_t position : group) cost += emulation_cost(context.graph, context.graph.nodes[position]);
    if (cost <= kFloatGroupCost) {
      checks.push_back(checker.of_group(group, flow));
      continue;
    }
    for (const size_t position : group) checks.emplace_back(checker.of_node(position)).stands_for_float = true;
  }
  return checker.run(checks);
}

}  // namespace hexane::qnn
