#include "compiler/quant/mixed_precision/evaluator.h"

#include <set>

#include "compiler/interpreter/streams.h"
#include "compiler/quant/analysis/pinned.h"
#include "compiler/quant/encode.h"

namespace hexane {
namespace {

// An input that decides something directly is rounded as its reader takes it in.
void add_deciding_inputs(const Graph& graph, const Parts& parts, const Values& inputs, NoiseMeter& meter) {
  for (const Part& part : parts) {
    if (part.output || std::ranges::count(graph.inputs, part.value) == 0) continue;
    const Tensor& exact = inputs.at(part.value);
    const auto rounds = [&](const Node& node) {
      return node.quantised && std::ranges::count(node.inputs, part.value) > 0;
    };
    const std::optional<Encoding>& encoding = graph.values[part.value].encoding;
    const bool is_rounded = encoding && std::ranges::any_of(graph.nodes, rounds);
    meter.add(part, is_rounded ? dequantised(quantised(exact, *encoding), *encoding) : exact, exact, Pinning::kPinned);
  }
}

}  // namespace

Evaluator::Evaluator(std::span<const Graph> methods, std::span<const Parts> parts, const Samples& samples)
    : parts_(parts), samples_(samples) {
  for (size_t method = 0; method < methods.size(); ++method) {
    const Graph& graph = methods[method];
    Ports& ports = ports_.emplace_back(Ports{graph.inputs, pinned_values(graph), {}});
    std::set<ValueId> evaluated;
    for (const Part& part : parts[method]) {
      if (is_activation(graph.values[part.value])) evaluated.insert(part.value);
    }
    for (const Tie tie : graph.ties) evaluated.insert(tie.output);
    for (const ValueId id : concatenated(ports.inputs, ports.pinned)) evaluated.erase(id);
    ports.evaluated.assign(evaluated.begin(), evaluated.end());
  }
  const auto load = [&](size_t method) {
    const Ports& ports = ports_[method];
    return Interpreter(methods[method], methods[method].nodes, ports.inputs,
                       concatenated(ports.pinned, ports.evaluated));
  };
  for_each_run("running in float", methods.size(), samples, load,
               [&](size_t sample, size_t method, const Interpreter& interpreter) {
                 Values values;
                 interpreter.advance(values, start(sample, method));
                 float_values_[{sample, method}] = std::move(values);
               });
}

Values Evaluator::start(size_t sample, size_t method) const {
  Values values;
  for (Tensor& input : samples_.inputs(sample, method))
    values.emplace(ports_[method].inputs[values.size()], std::move(input));
  if (const auto found = float_values_.find({sample, method}); found != float_values_.end()) {
    for (const ValueId id : ports_[method].pinned) values.emplace(id, found->second.at(id));
  }
  return values;
}

NoiseMeter Evaluator::measure(std::span<const Graph> quantised) const {
  const auto load = [&](size_t method) {
    const Ports& ports = ports_[method];
    const Graph& graph = quantised[method];
    return Interpreter(graph, unpinned(graph.nodes), concatenated(ports.inputs, ports.pinned), ports.evaluated);
  };
  NoiseMeter meter;
  Feedback feedback(samples_);
  for_each_run("checking widths", ports_.size(), samples_, load,
               [&](size_t sample, size_t method, const Interpreter& interpreter) {
                 const std::vector<Tie>& ties = quantised[method].ties;
                 Values inputs = start(sample, method);
                 for (size_t i = 0; const Tensor& state : feedback.state(sample)) inputs.at(ties[i++].input) = state;
                 Values values;
                 interpreter.advance(values, inputs);
                 feedback.keep(sample, map_to_vector(ties, [&](Tie tie) {
                                 return (inputs.contains(tie.output) ? inputs : values).at(tie.output);
                               }));
                 if (samples_.is_lead_in(sample)) return;
                 for (const Part& part : parts_[method]) {
                   if (part.is_inner_state) values.erase(part.value);
                 }
                 add_deciding_inputs(quantised[method], parts_[method], inputs, meter);
                 meter.add(parts_[method], values, float_values_.at({sample, method}));
               });
  return meter;
}

}  // namespace hexane
