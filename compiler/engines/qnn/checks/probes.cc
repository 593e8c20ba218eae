#include "compiler/engines/qnn/checks/probes.h"

#include <set>
#include <utility>

#include "compiler/engines/qnn/checks/crop.h"
#include "compiler/engines/qnn/checks/tolerance.h"
#include "compiler/ir/printer.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/transforms/partition.h"

namespace hexane::qnn {
namespace {

// In emulation_cost's units.
constexpr double kProbeCost = 4e6;
constexpr double kRepeatsCost = 2e8;
constexpr double kFloatGroupCost = 4e9;

// Nodes with values of their own, so that many probes can share a model.
struct NodeProbe {
  std::vector<size_t> positions;
  std::vector<Node> nodes = {};
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> originals = {};  // of the inputs
  std::vector<ValueId> outputs = {};
  std::vector<Tensor> data = {};
  bool stands_for_float = false;
};

// Two nodes with the same signature get the same kernel.
std::string signature_of(const Graph& graph, const Node& node) {
  std::string text = formatted("{} {} {} {}", node.type(), node.relu, node.quantised, attributes_text(node));
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      const Value& value = graph.values[id];
      text += formatted(" {}:{}:{}", info(value.type).name, to_string(value.shape),
                        value.encoding ? value.encoding->bits : 0);
      if (value.constant && value.type == DataType::kInt64) text += formatted("={}", hash(value.constant->bytes()));
    }
  }
  for (const auto& [input, encoding] : node.conversions) text += formatted(" {}>{}", input, encoding.bits);
  return text;
}

ValueId add_stored_port(Graph& graph, ValueId like) {
  Value port = graph.values[like];
  port.name = graph.names.unique(port.name + "/stored");
  port.type = port.encoding->stored_type();
  port.stays_quantised = true;
  return graph.add_value(std::move(port));
}

Node copying(ValueId from, ValueId to) {
  Node node{"", Op::kReshape, {from}, {to}};
  node.quantised = true;
  return node;
}

class Prober {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a package must not depend on chance
  Prober(const Bench& bench, Form form) : bench_(bench), form_(form), graph_(bench.graph) {}

  const Graph& graph() const { return graph_; }

  NodeProbe of_node(size_t position) {
    const Node& node = bench_.graph.nodes[position];
    NodeProbe probe{{position}, {cropped(graph_, node, kProbeCost)}};
    probe.outputs = probe.nodes[0].outputs;
    for (size_t i = 0; const ValueId id : probe.nodes[0].inputs) {
      const ValueId original = node.inputs[i++];
      if (graph_.values[id].constant || std::ranges::count(probe.inputs, id) > 0) continue;
      probe.inputs.push_back(id);
      probe.originals.push_back(original);
    }
    return probe;
  }

  // Its neighbours' conversions are part of it, since QNN may merge them into its nodes.
  NodeProbe of_group(const std::vector<size_t>& positions, const Flow& flow) {
    const Graph& whole = bench_.graph;
    const Partition piece = partition_of(whole, positions);
    NodeProbe probe{.positions = positions, .originals = piece.inputs, .stands_for_float = true};
    std::map<ValueId, ValueId> own;
    const auto copy_of = [&](ValueId id) {
      Value value = whole.values[id];
      if (value.constant) return id;
      value.name = graph_.names.unique(value.name);
      return own.contains(id) ? own[id] : own[id] = graph_.add_value(std::move(value));
    };
    for (const size_t position : positions) {
      Node& node = probe.nodes.emplace_back(whole.nodes[position]);
      for (auto* ids : {&node.inputs, &node.outputs}) std::ranges::transform(*ids, ids->begin(), copy_of);
    }
    const auto is_quantised = [](const Node* node) { return node->quantised; };
    const auto round = [&](ValueId id) { graph_.values[own[id]].qdq = whole.values[id].encoding; };
    for (const ValueId id : piece.inputs) {
      probe.inputs.push_back(own[id]);
      if (std::ranges::count(whole.inputs, id) == 0) round(id);
    }
    for (const ValueId id : piece.outputs) {
      probe.outputs.push_back(own[id]);
      if (!flow.is_output(id) && std::ranges::all_of(flow.readers(id), is_quantised)) round(id);
    }
    return probe;
  }

  Reasons run(std::span<NodeProbe> probes) {
    constexpr size_t kBatch = 64;
    Reasons reasons;
    if (!probes.empty()) gather_data(probes);
    for (size_t start = 0; start < probes.size(); start += kBatch)
      run_batch(probes.subspan(start, std::min(kBatch, probes.size() - start)), reasons);
    return reasons;
  }

 private:
  void gather_data(std::span<NodeProbe> probes) const {
    std::vector<ValueId> wanted;
    for (const NodeProbe& probe : probes) wanted.insert(wanted.end(), probe.originals.begin(), probe.originals.end());
    bench_.examples.observe(wanted, [&](std::span<const ort::View> views) {
      for (size_t i = 0; NodeProbe& probe : probes) {
        for (const ValueId id : probe.inputs) probe.data.push_back(cropped(views[i++], graph_.values[id].shape));
      }
      return false;
    });
  }

  static NodeProbe joined(std::span<const NodeProbe> probes) {
    NodeProbe all;
    const auto extend = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
    for (const NodeProbe& probe : probes) {
      extend(all.positions, probe.positions);
      extend(all.nodes, probe.nodes);
      extend(all.inputs, probe.inputs);
      extend(all.outputs, probe.outputs);
      extend(all.data, probe.data);
    }
    return all;
  }

  // Quantised values pass as their stored integers, as they would between nodes; or else as floats.
  std::vector<Tensor> emulate(NodeProbe probe, bool as_stored) const {
    Graph graph = graph_;
    std::vector<Node> nodes;
    std::set<ValueId> quantised;
    for (size_t i = 0; const Node& node : probe.nodes) {
      const Node& source = bench_.examples.graph().nodes[probe.positions[i++]];
      std::ranges::move(legalise(graph, node, source, bench_.architecture, form_), std::back_inserter(nodes));
      for (const ValueId id : activations_of(graph, node)) {
        if (as_stored && encoding_in(graph, node, id)) quantised.insert(id);
      }
    }
    for (size_t i = 0; i < probe.inputs.size(); ++i) {
      const ValueId id = probe.inputs[i];
      if (!quantised.contains(id)) continue;
      probe.data[i] = stored(probe.data[i], *graph.values[id].encoding);
      probe.inputs[i] = add_stored_port(graph, id);
      nodes.insert(nodes.begin(), copying(probe.inputs[i], id));
    }
    std::vector<ValueId> ports = probe.outputs;
    for (ValueId& id : ports) {
      if (!quantised.contains(id)) continue;
      const ValueId own = std::exchange(id, add_stored_port(graph, id));
      nodes.push_back(copying(own, id));
    }
    for (size_t i = 0; Node& node : nodes) node.name = formatted("probe{}", i++);

    const Model model = export_for_qnn(graph, nodes, probe.inputs, ports, bench_.architecture);
    std::vector<Tensor> results = bench_.backend.emulate(model, probe.data, graph.specs(ports));
    for (size_t i = 0; i < ports.size(); ++i) {
      if (ports[i] != probe.outputs[i]) results[i] = real(results[i], *graph.values[ports[i]].encoding);
    }
    return results;
  }

  // A batch that fails is halved until the probe to blame is alone. QNN may have failed on the copies that pass stored
  // integers, and not on the node, so that probe has one more try without them.
  void run_batch(std::span<const NodeProbe> probes, Reasons& reasons, bool as_stored = true) {
    const NodeProbe all = joined(probes);
    try {
      compare(probes, all, emulate(all, as_stored), reasons);
    } catch (const ModelError& error) {
      if (probes.size() == 1) return as_stored ? run_batch(probes, reasons, false) : blame(all, error.what(), reasons);
      run_batch(probes.first(probes.size() / 2), reasons);
      run_batch(probes.subspan(probes.size() / 2), reasons);
    }
  }

  void compare(std::span<const NodeProbe> probes, const NodeProbe& all, const std::vector<Tensor>& actual,
               Reasons& reasons) {
    std::vector<Tensor> noisy_data;
    for (const NodeProbe& probe : probes) {
      for (size_t i = 0; i < probe.inputs.size(); ++i)
        noisy_data.push_back(dithered(probe.data[i], coarsest_encoding(graph_, probe.nodes, probe.inputs[i]), random_));
    }
    const Runner runner(graph_, all.nodes, all.inputs, all.outputs);
    const std::vector<Tensor> expected = run_on_cpu(runner, all.data);
    const std::vector<Tensor> noisy = run_on_cpu(runner, noisy_data);
    for (size_t i = 0; const NodeProbe& probe : probes) {
      for (const ValueId id : probe.outputs) {
        if (probe.stands_for_float) {
          const std::optional<Encoding>& given = graph_.values[id].qdq;
          if (const auto error = departure_from_float(actual[i], expected[i], given ? given->scale() : 0))
            blame(probe, formatted("FP16 would leave a result {}", *error), reasons);
        } else if (const auto error = disagreement(probe.nodes[0].description(), actual[i], expected[i], noisy[i],
                                                   encoding_in(graph_, probe.nodes[0], id))) {
          blame(probe, formatted("QNN computes it wrongly ({} on its emulator)", *error), reasons);
        }
        ++i;
      }
    }
  }

  static void blame(const NodeProbe& probe, const std::string& reason, Reasons& reasons) {
    for (const size_t position : probe.positions) reasons.emplace(position, reason);
  }

  const Bench& bench_;
  Form form_;
  Graph graph_;
  std::mt19937 random_;
};

}  // namespace

Reasons probe_nodes(const Bench& bench, const std::vector<size_t>& positions, Form form) {
  Prober prober(bench, form);
  std::vector<NodeProbe> chosen;
  std::map<size_t, std::string> signatures;
  std::map<std::string, std::vector<NodeProbe>> spared;
  double budget = kRepeatsCost;
  for (const size_t position : positions) {
    NodeProbe probe = prober.of_node(position);
    const double cost = emulation_cost(prober.graph(), probe.nodes[0]);
    if (probe.nodes[0].op == Op::kReshape && cost > kProbeCost)
      continue;  // it cannot be cropped, and does next to nothing
    const auto [kind, is_first] =
        spared.try_emplace(signatures[position] = signature_of(prober.graph(), probe.nodes[0]));
    if (!is_first) budget -= cost;
    (is_first || budget >= 0 ? chosen : kind->second).push_back(std::move(probe));
  }
  Reasons reasons = prober.run(chosen);

  std::vector<NodeProbe> suspects;
  for (const auto& [position, reason] : reasons)
    std::ranges::move(std::exchange(spared[signatures[position]], {}), std::back_inserter(suspects));
  reasons.merge(prober.run(suspects));
  return reasons;
}

Reasons probe_float_groups(const Bench& bench, const std::vector<std::vector<size_t>>& groups) {
  Prober prober(bench, Form::kFast);
  const Flow flow(bench.graph);
  std::vector<NodeProbe> probes;
  for (const std::vector<size_t>& group : groups) {
    double cost = 0;
    for (const size_t position : group) cost += emulation_cost(bench.graph, bench.graph.nodes[position]);
    if (cost <= kFloatGroupCost) {
      probes.push_back(prober.of_group(group, flow));
      continue;
    }
    for (const size_t position : group) probes.emplace_back(prober.of_node(position)).stands_for_float = true;
  }
  return prober.run(probes);
}

std::vector<Tensor> run_on_cpu(const Runner& runner, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  runner.run(std::vector<ort::View>(inputs.begin(), inputs.end()), [&](std::span<const ort::View> results) {
    std::ranges::transform(results, std::back_inserter(outputs), &ort::View::copy);
  });
  return outputs;
}

}  // namespace hexane::qnn
