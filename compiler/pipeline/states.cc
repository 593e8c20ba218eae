#include "compiler/pipeline/states.h"

#include "runtime/base/error.h"

namespace hexane {
namespace {

// Names may have colons of their own, as TensorFlow's do.
Tie find_tie(const std::string& text, const Graph& graph) {
  const auto name_of = [&](ValueId id) { return graph.values[id].name; };
  for (size_t colon = text.find(':'); colon != text.npos; colon = text.find(':', colon + 1)) {
    const auto output = std::ranges::find(graph.outputs, text.substr(0, colon), name_of);
    const auto input = std::ranges::find(graph.inputs, text.substr(colon + 1), name_of);
    if (output != graph.outputs.end() && input != graph.inputs.end()) return {*output, *input};
  }
  fail(Code::kUsage,
       "--state takes OUTPUT:INPUT, in that order and once for each pair, not '{}'; the model's outputs are {}, and "
       "its inputs {}",
       text, join(graph.outputs, ", ", name_of), join(graph.inputs, ", ", name_of));
}

}  // namespace

void tie_states(std::span<const std::string> texts, std::span<Graph> methods) {
  for (Graph& graph : methods) {
    for (const std::string& text : texts) {
      const Tie tie = find_tie(text, graph);
      const TensorSpec& input = graph.values[tie.input];
      const TensorSpec& output = graph.values[tie.output];
      if (input.type != output.type || input.shape != output.shape) {
        fail(Code::kUsage, "--state ties {} to {}, but they must have the same type and shape", to_string(output),
             to_string(input));
      }
      if (std::ranges::any_of(graph.ties,
                              [&](Tie other) { return other.input == tie.input || other.output == tie.output; }))
        fail(Code::kUsage, "--state {} repeats an input or an output that is tied already", text);
      graph.ties.push_back(tie);
      const Graph& first = methods.front();
      if (first.values[first.ties[graph.ties.size() - 1].input].shape != input.shape)
        fail(Code::kUsage, "the state '{}' has several shapes, but the methods share it; give it one --shape",
             input.name);
    }
  }
}

void record_states(std::span<const Graph> methods, index::IndexT& index) {
  for (size_t number = 0; number < methods.size(); ++number) {
    const Graph& graph = methods[number];
    index::MethodT& method = *index.methods[number];
    const auto port_of = [&](List<index::PortT>& ports, ValueId id) {
      return std::ranges::find(ports, graph.values[id].name, &index::PortT::name);
    };
    for (const Tie tie : graph.ties) {
      const auto input = port_of(method.inputs, tie.input);
      index::StateT& state = append(method.states);
      state.input = std::move(*input);
      state.output = graph.values[tie.output].name;
      method.inputs.erase(input);
      if (graph.ties.size() == graph.outputs.size()) continue;

      const auto output = port_of(method.outputs, tie.output);
      const auto position = static_cast<uint32_t>(output - method.outputs.begin());
      method.outputs.erase(output);
      for (const auto& port : method.outputs) {
        if (port->length_output > position) --*port->length_output;
      }
      for (const auto& target : index.targets) {
        for (const auto& part : target->plans[number]->output_parts) part->output -= part->output > position ? 1 : 0;
      }
    }
  }
}

}  // namespace hexane
