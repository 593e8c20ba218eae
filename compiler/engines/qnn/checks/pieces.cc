#include "compiler/engines/qnn/checks/pieces.h"

#include "compiler/engines/qnn/checks/tolerance.h"
#include "compiler/engines/qnn/legalise.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {

std::string input_name(const Graph& method, ValueId id) {
  return formatted("{}_{}", method.values[id].name,
                   join(method.shapes(method.inputs), "_", [](const Shape& shape) { return to_string(shape); }));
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

std::vector<Node> PieceCompiler::nodes_of(const Partition& piece) const {
  std::vector<Node> nodes;
  for (const size_t position : piece.nodes) {
    for (size_t part = 0; const Node& node : forms_[position])
      nodes.emplace_back(node).name = formatted("{}{}", node_tag(position), part++);
  }
  return nodes;
}

Model PieceCompiler::model_of(const Partition& piece) const {
  Graph graph = bench_.graph;
  for (const ValueId id : piece.inputs) graph.values[id].name = input_name(bench_.graph, id);
  return export_for_qnn(std::move(graph), nodes_of(piece), piece.inputs, piece.outputs, bench_.architecture);
}

Reasons PieceCompiler::find_failure(const Partition& piece, const std::string& failure) const {
  return bisect(piece, std::pair(piece.nodes.back(), failure), [&](const Partition& start) {
    bench_.backend.examine(model_of(start), true);
    return Fault();
  });
}

Reasons PieceCompiler::find_refusal(const Partition& piece, const std::string& refusal) const {
  return bisect(piece, std::pair(piece.nodes.back(), refusal), [&](const Partition& start) {
    const std::optional<std::string> reason = bench_.backend.examine(model_of(start), false).otherwise;
    return reason ? Fault({start.nodes.back(), *reason}) : std::nullopt;
  });
}

Reasons PieceCompiler::find_error(const Partition& piece, const ContextGraph& binary) const {
  const Fault fault = error_of(piece, binary);
  if (!fault) return {};
  return bisect(piece, fault, [&](const Partition& start) {
    const std::optional<ContextGraph> own = bench_.backend.examine(model_of(start), true).graph;
    return own ? error_of(start, *own) : std::nullopt;
  });
}

PieceCompiler::Fault PieceCompiler::error_of(const Partition& piece, const ContextGraph& binary) const try {
  const std::vector<ValueId> inputs = values_named(binary.inputs, bench_.graph, piece.inputs);
  const std::vector<ValueId> outputs = values_named(binary.outputs, bench_.graph, piece.outputs);
  std::vector<Tensor> data;
  bench_.examples.observe(piece.inputs, [&](std::span<const ort::View> views) {
    std::ranges::transform(views, std::back_inserter(data), &ort::View::copy);
    return false;
  });
  // On their steps, since QNN may round a near-tie the other way.
  for (size_t i = 0; i < data.size(); ++i) {
    if (const auto& encoding = bench_.graph.values[piece.inputs[i]].encoding)
      data[i] = real(stored(data[i], *encoding), *encoding);
  }
  std::vector<Tensor> ordered;
  ordered.reserve(inputs.size());
  for (const ValueId id : inputs) ordered.push_back(data[std::ranges::find(piece.inputs, id) - piece.inputs.begin()]);
  const std::vector<Tensor> actual = bench_.backend.emulate(binary, ordered, bench_.graph.specs(outputs));

  Graph graph = bench_.graph;
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): a package must not depend on chance
  const std::vector<Node> nodes = nodes_of(piece);
  const std::vector<Node> noisy_nodes = with_dither(graph, nodes, random);
  const std::vector<Tensor> expected = run_on_cpu(Runner(graph, nodes, piece.inputs, outputs), data);
  for (size_t i = 0; i < data.size(); ++i)
    data[i] = dithered(data[i], coarsest_encoding(graph, nodes, piece.inputs[i]), random);
  const std::vector<Tensor> noisy = run_on_cpu(Runner(graph, noisy_nodes, piece.inputs, outputs), data);
  for (const Node& node : nodes) {
    for (const ValueId id : node.outputs) {
      const size_t i = std::ranges::find(outputs, id) - outputs.begin();
      if (i == outputs.size()) continue;
      if (const auto error = disagreement(formatted("the graph's output '{}'", graph.values[id].name), actual[i],
                                          expected[i], noisy[i], encoding_in(graph, node, id)))
        return std::pair(*tagged_node(node.name),
                         formatted("QNN computes it wrongly in this graph ({} on its emulator)", *error));
    }
  }
  return std::nullopt;
} catch (const ModelError& error) {
  return std::pair(piece.nodes.back(), error.what());
}

// Finds the fault of the shortest start of the piece that has one.
Reasons PieceCompiler::bisect(const Partition& piece, Fault fault,
                              const std::function<Fault(const Partition&)>& fault_of) const {
  size_t sound = 0;
  size_t faulty = piece.nodes.size();
  while (faulty - sound > 1) {
    const size_t middle = (sound + faulty) / 2;
    Fault found;
    try {
      found = fault_of(partition_of(bench_.graph, {piece.nodes.begin(), piece.nodes.begin() + middle}));
    } catch (const ModelError& error) {
      found = {piece.nodes[middle - 1], error.what()};
    }
    (found ? faulty : sound) = middle;
    if (found) fault = found;
  }
  return {*fault};
}

}  // namespace hexane::qnn
