// Simulates a language model's layers one at a time, since a context binary shows only its outputs.
#include <numeric>

#include "compiler/engines/qnn/compiler.h"
#include "compiler/engines/qnn/decoder/lowering.h"
#include "compiler/ir/decompositions/attention.h"
#include "compiler/models/transformer.h"

namespace hexane::qnn {
namespace {

// The float inputs for the start of a text: its embeddings, RoPE's tables, a causal mask, and a masked KV cache.
Values first_inputs(const Graph& model, const Graph& sharded, const std::vector<int32_t>& tokens) {
  Values inputs;
  for (const ValueId id : sharded.inputs) inputs.emplace(id, Tensor(DataType::kFloat32, sharded.values[id].shape));
  const auto set = [&](size_t input, const Tensor& tensor) {
    inputs.at(sharded.inputs[input]) = tensor.reshaped(sharded.values[sharded.inputs[input]].shape);
  };
  set(0, model.values[model.nodes.front().inputs[0]].weights->take(tokens));
  const PositionInputs positions(model);
  const int64_t count = std::ssize(tokens);
  const auto is_long = [&](const Node& node) { return count > node.attributes.integer("short_context", count); };
  const auto [cosines, sines] = rope_tables(
      std::ranges::any_of(model.nodes, is_long) ? positions.long_frequencies : positions.frequencies, count);
  size_t next = 1;
  if (!positions.frequencies.empty()) {
    set(next++, cosines);
    set(next++, sines);
  }

  const std::span mask = inputs.at(sharded.inputs[next]).values<float>();
  std::ranges::fill(mask, -sharded.values[sharded.inputs[next]].encoding->scale() * UINT16_MAX);
  for (const AttentionLayer& layer : attention_layers(model, Links(model))) {
    const int64_t first = positions.mask_columns(layer).first + cache_slots(layer);
    for (int64_t row = 0; row < count; ++row) {
      const int64_t seen = layer.slides ? std::min(row + 1, layer.window) : row + 1;
      std::ranges::fill(mask.subspan(row * positions.mask_width() + first + row + 1 - seen, seen), 0.0F);
    }
  }
  return inputs;
}

}  // namespace

TextTrace trace_layers(const Graph& quantised, const Soc& soc, const std::vector<int32_t>& tokens,
                       const std::set<std::string>& names) {
  Graph model = with_tokens(quantised, std::ssize(tokens));
  for (Value& value : model.values) {
    if (value.is_state) value.shape[2] = 2;  // the shortest KV cache
  }
  std::vector<int64_t> ends(layer_starts(model).size() - 1);
  std::iota(ends.begin(), ends.end(), 1);
  ShardedGraph sharded = layers_graph(model, architecture_for(soc.required_arch()), ends);
  for (Value& value : sharded.graph.values) {
    if (std::exchange(value.stays_quantised, false)) value.type = DataType::kFloat32;
  }
  std::map<ValueId, std::string> wanted;
  for (const auto& [source, id] : sharded.lowered) {
    if (names.contains(model.values[source].name)) wanted[id] = model.values[source].name;
  }

  Values values = first_inputs(model, sharded.graph, tokens);
  for (Partition& layer : sharded.shards) {
    const std::span nodes = sharded.nodes_of(layer);
    for (const Node& node : nodes) {
      if (wanted.contains(node.outputs[0]) && std::ranges::count(layer.outputs, node.outputs[0]) == 0)
        layer.outputs.push_back(node.outputs[0]);
    }
    Interpreter(sharded.graph, nodes, layer.inputs, layer.outputs).advance(values);
  }
  TextTrace trace;
  for (const auto& [id, name] : wanted)
    std::ranges::copy(values.at(id).values<float>(), std::back_inserter(trace[name]));
  return trace;
}

}  // namespace hexane::qnn
