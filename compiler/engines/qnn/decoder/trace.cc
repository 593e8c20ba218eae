#include "compiler/engines/qnn/decoder/trace.h"

#include <numeric>
#include <utility>

#include "compiler/engines/qnn/decoder/step_graph.h"
#include "compiler/interpreter/observe.h"

namespace hexane::qnn {
namespace {

// In float, for the start of a text: its embeddings, RoPE's tables, a causal mask, and a KV cache that it hides.
LiveValues first_inputs(const Decoder& decoder, const Graph& step, const std::vector<int32_t>& tokens) {
  LiveValues inputs;
  for (const ValueId id : step.inputs) inputs.emplace(id, Tensor(DataType::kFloat32, step.values[id].shape));

  const Graph& source = decoder.graph();
  std::vector<LiveValues> text = start_texts(decoder, {tokens});
  run_in_float(decoder, 0, text);
  inputs.at(step.inputs[0]) = text.front().at(source.nodes.front().outputs[0]);

  const Node& rope = *std::ranges::find(source.nodes, "RotaryEmbedding", &Node::type);
  for (const size_t i : {1, 2})
    std::ranges::copy(source.values[rope.inputs[i]].constant->values<float>(),
                      inputs.at(step.inputs[i]).values<float>().begin());

  const std::span mask = inputs.at(step.inputs[3]).values<float>();
  const size_t columns = mask.size() / tokens.size();
  std::ranges::fill(mask, -step.values[step.inputs[3]].encoding->scale() * UINT16_MAX);
  for (size_t row = 0; row < tokens.size(); ++row)
    std::ranges::fill(mask.subspan((row + 1) * columns - tokens.size(), row + 1), 0.0F);
  return inputs;
}

}  // namespace

TextTrace trace_layers(const StaticDecoder& weights, const Soc& soc, const std::vector<int32_t>& tokens,
                       const std::function<bool(const std::string&)>& is_wanted) {
  const Decoder decoder(weights.checkpoint(), std::ssize(tokens));
  std::vector<int64_t> ends(decoder.config().layers);
  std::iota(ends.begin(), ends.end(), 1);
  StepGraph step = layers_graph("trace", decoder, weights, architecture_for(soc.required_arch()), 2, ends);
  for (Value& value : step.graph.values) {
    if (std::exchange(value.stays_quantised, false)) value.type = DataType::kFloat32;
  }
  std::map<ValueId, std::string> wanted;
  for (const auto& [source, id] : step.lowered) {
    if (is_wanted(decoder.graph().values[source].name)) wanted[id] = decoder.graph().values[source].name;
  }

  LiveValues values = first_inputs(decoder, step.graph, tokens);
  for (Piece& layer : step.shards) {
    const std::span nodes = std::span(step.graph.nodes).subspan(layer.nodes.front(), layer.nodes.size());
    for (const Node& node : nodes) {
      if (wanted.contains(node.outputs[0]) && std::ranges::count(layer.outputs, node.outputs[0]) == 0)
        layer.outputs.push_back(node.outputs[0]);
    }
    std::vector<ort::View> inputs;
    inputs.reserve(layer.inputs.size());
    for (const ValueId id : layer.inputs) inputs.emplace_back(values.at(id));
    Runner(step.graph, nodes, layer.inputs, layer.outputs).run(inputs, [&](std::span<const ort::View> results) {
      for (size_t i = 0; i < results.size(); ++i) values.emplace(layer.outputs[i], results[i].copy());
    });
  }

  TextTrace trace;
  for (const auto& [id, name] : wanted)
    std::ranges::copy(values.at(id).values<float>(), std::back_inserter(trace[name]));
  return trace;
}

}  // namespace hexane::qnn
