// Checks each compiled partition, and bisects one that QNN fails on or gets wrong.
#include "compiler/engines/qnn/checks/checks.h"
#include "compiler/engines/qnn/checks/tolerance.h"
#include "compiler/engines/qnn/values.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {
namespace {

// What a partition's model calls an input. The plugin derives a graph's name from the names in it, and the graphs of a
// context must differ in name, so this includes the method's shapes.
std::string input_name(const Graph& method, ValueId id) {
  return formatted("{}_{}", method.values[id].name,
                   join(method.inputs, "_", [&](ValueId input) { return to_string(method.values[input].shape); }));
}

std::vector<Node> nodes_of(const CheckContext& context, const Partition& partition) {
  std::vector<Node> nodes;
  for (const size_t position : partition.nodes) {
    for (size_t part = 0; const Node& node : context.lowered[position])
      nodes.emplace_back(node).name = formatted("{}{}", node_tag(position), part++);
  }
  return nodes;
}

Reasons error_of(const CheckContext& context, const Partition& partition, const ContextGraph& binary) try {
  const std::vector<ValueId> inputs = values_named(binary.inputs, context.graph, partition.inputs);
  const std::vector<ValueId> outputs = values_named(binary.outputs, context.graph, partition.outputs);
  std::vector<Tensor> data;
  context.examples.observe(partition.inputs, [&](std::span<const TensorView> views) {
    for (const TensorView& view : views) {
      // Inputs are rounded beforehand, since QNN may round a near-tie the other way.
      const std::optional<Encoding>& encoding = context.graph.values[partition.inputs[data.size()]].encoding;
      data.push_back(encoding ? dequantised(quantised(view.copy(), *encoding), *encoding) : view.copy());
    }
    return false;
  });
  const std::vector ordered = map_to_vector(
      inputs, [&](ValueId id) { return data[std::ranges::find(partition.inputs, id) - partition.inputs.begin()]; });
  const std::vector<Tensor> actual = context.backend.emulate(binary, ordered, context.graph.specs(outputs));

  Graph graph = context.graph;
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): a package must not depend on chance
  const std::vector<Node> nodes = nodes_of(context, partition);
  const std::vector<Node> noisy_nodes = with_dither(graph, nodes, random);
  const std::vector<Tensor> expected = ort::outputs_of(Interpreter(graph, nodes, partition.inputs, outputs), data);
  for (size_t i = 0; i < data.size(); ++i)
    data[i] = dithered(data[i], coarsest_encoding(graph, nodes, partition.inputs[i]), random);
  const std::vector<Tensor> noisy = ort::outputs_of(Interpreter(graph, noisy_nodes, partition.inputs, outputs), data);
  for (const Node& node : nodes) {
    for (const ValueId id : node.outputs) {
      const size_t i = std::ranges::find(outputs, id) - outputs.begin();
      if (i == outputs.size()) continue;
      if (const auto error = disagreement(formatted("the graph's output '{}'", graph.values[id].name), actual[i],
                                          expected[i], noisy[i], encoding_in(graph, node, id)))
        return {
            {*tagged_node(node.name), formatted("QNN computes it wrongly in this graph ({} on its emulator)", *error)}};
    }
  }
  return {};
} catch (const ModelError& error) {
  return {{partition.nodes.back(), error.what()}};
}

// Returns the fault of the shortest prefix of the partition that has one. `fault` is that of the whole.
Reasons bisect(const Graph& graph, const Partition& partition, Reasons fault,
               const std::function<Reasons(const Partition&)>& fault_of) {
  size_t sound = 0;
  size_t faulty = partition.nodes.size();
  while (!fault.empty() && faulty - sound > 1) {
    const size_t middle = (sound + faulty) / 2;
    Reasons found;
    try {
      found = fault_of(partition_of(graph, {partition.nodes.begin(), partition.nodes.begin() + middle}));
    } catch (const ModelError& error) {
      found = {{partition.nodes[middle - 1], error.what()}};
    }
    (found.empty() ? sound : faulty) = middle;
    if (!found.empty()) fault = found;
  }
  return fault;
}

}  // namespace

OnnxBytes model_of(const CheckContext& context, const Partition& partition) {
  Graph graph = context.graph;
  for (const ValueId id : partition.inputs) graph.values[id].name = input_name(context.graph, id);
  return export_for_qnn(std::move(graph), nodes_of(context, partition), partition.inputs, partition.outputs,
                        context.architecture);
}

std::vector<ValueId> values_named(const std::vector<std::string>& names, const Graph& method,
                                  const std::vector<ValueId>& ids) {
  std::map<std::string, ValueId> known;
  for (const ValueId id : ids) known[method.values[id].name] = known[input_name(method, id)] = id;
  std::vector<ValueId> ordered;
  for (const std::string& name : names) {
    if (!known.contains(name)) fail("QNN's graph has an unexpected input or output, '{}'", name);
    ordered.push_back(known[name]);
  }
  return ordered;
}

Reasons find_failure(const CheckContext& context, const Partition& partition, const std::string& failure) {
  return bisect(context.graph, partition, {{partition.nodes.back(), failure}}, [&](const Partition& prefix) {
    context.backend.examine(model_of(context, prefix), true);
    return Reasons();
  });
}

Reasons find_refusal(const CheckContext& context, const Partition& partition, const std::string& refusal) {
  return bisect(context.graph, partition, {{partition.nodes.back(), refusal}}, [&](const Partition& prefix) {
    const std::optional<std::string> reason = context.backend.examine(model_of(context, prefix), false).refusal;
    return reason ? Reasons{{prefix.nodes.back(), *reason}} : Reasons();
  });
}

Reasons find_error(const CheckContext& context, const Partition& partition, const ContextGraph& binary) {
  return bisect(context.graph, partition, error_of(context, partition, binary), [&](const Partition& prefix) {
    const std::optional<ContextGraph> own = context.backend.examine(model_of(context, prefix), true).graph;
    return own ? error_of(context, prefix, *own) : Reasons();
  });
}

}  // namespace hexane::qnn
