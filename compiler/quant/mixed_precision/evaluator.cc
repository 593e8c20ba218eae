#include "compiler/quant/mixed_precision/evaluator.h"

#include <ranges>
#include <set>

#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/analysis/pinned.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

void tally_parts(const Parts& parts, const Values& actual, const Values& expected, Tally& tally) {
  for (const Part& part : parts) {
    if (part.is_float() && actual.contains(part.value))
      tally.add(part, actual.at(part.value), expected.at(part.value), Pinning::kPinned);
  }
}

// An input that decides something directly is rounded as its reader takes it in.
void tally_inputs(const Graph& graph, const Parts& parts, const Values& inputs, Tally& tally) {
  for (const Part& part : parts) {
    if (part.output || std::ranges::count(graph.inputs, part.value) == 0) continue;
    const Tensor& exact = inputs.at(part.value);
    Tensor rounded = exact;
    const auto rounds = [&](const Node& node) {
      return node.quantised && std::ranges::count(node.inputs, part.value) > 0;
    };
    if (const auto& encoding = graph.values[part.value].encoding;
        encoding && std::ranges::any_of(graph.nodes, rounds)) {
      const auto lowest = static_cast<float>(-encoding->zero_point);
      const float highest = lowest + static_cast<float>((1 << encoding->bits) - 1);
      for (float& x : rounded.values<float>())
        x = std::clamp(std::rint(x / encoding->scale()), lowest, highest) * encoding->scale();
    }
    tally.add(part, rounded, exact, Pinning::kPinned);
  }
}

std::vector<ValueId> joined(std::vector<ValueId> first, const std::vector<ValueId>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Judge::Judge(std::span<const Graph> methods, std::span<const Parts> parts, const Samples& samples)
    : parts_(parts), samples_(samples) {
  for (size_t method = 0; method < methods.size(); ++method) {
    const Graph& graph = methods[method];
    Ports& ports = ports_.emplace_back(Ports{graph.inputs, pinned_values(graph), {}});
    std::set<ValueId> judged;
    for (const Part& part : parts[method]) {
      if (is_activation(graph.values[part.value])) judged.insert(part.value);
    }
    for (const ValueId id : joined(ports.inputs, ports.pinned)) judged.erase(id);
    ports.judged.assign(judged.begin(), judged.end());
  }
  const auto load = [&](size_t method) {
    const Ports& ports = ports_[method];
    return Runner(methods[method], methods[method].nodes, ports.inputs, joined(ports.pinned, ports.judged));
  };
  for_each_run("running in float", methods.size(), samples, load,
               [&](size_t sample, size_t method, const Runner& runner) {
                 Values answers;
                 runner.advance(answers, start(sample, method));
                 answers_[{sample, method}] = std::move(answers);
               });
}

Values Judge::start(size_t sample, size_t method) const {
  Values values;
  for (Tensor& input : samples_.inputs(sample, method))
    values.emplace(ports_[method].inputs[values.size()], std::move(input));
  if (const auto answers = answers_.find({sample, method}); answers != answers_.end()) {
    for (const ValueId id : ports_[method].pinned) values.emplace(id, answers->second.at(id));
  }
  return values;
}

Tally Judge::measure(std::span<const Graph> quantised) const {
  const auto load = [&](size_t method) {
    const Ports& ports = ports_[method];
    const Graph& graph = quantised[method];
    return Runner(graph, unpinned(graph.nodes), joined(ports.inputs, ports.pinned), ports.judged);
  };
  Tally tally;
  for_each_run("checking widths", ports_.size(), samples_, load,
               [&](size_t sample, size_t method, const Runner& runner) {
                 const Values inputs = start(sample, method);
                 Values values;
                 runner.advance(values, inputs);
                 tally_inputs(quantised[method], parts_[method], inputs, tally);
                 tally_parts(parts_[method], values, answers_.at({sample, method}), tally);
               });
  return tally;
}

Stretches::Stretches(const Graph& graph, const Parts& parts, size_t count, std::vector<Values> starts)
    : nodes_(graph.nodes.size()), parts_(parts), floats_(std::move(starts)) {
  std::vector<size_t> last_use(graph.values.size());
  for (size_t position = 0; position < nodes_; ++position) {
    for (const ValueId id : graph.nodes[position].inputs) last_use[id] = position * count / nodes_;
  }
  for (const Part& part : parts) last_use[part.value] = count;

  for (size_t stretch = 0; stretch < count; ++stretch) {
    const std::vector<Node> nodes = nodes_of(graph, stretch, count);
    std::set<ValueId> inputs;
    std::vector<ValueId> outputs;
    for (const Node& node : nodes | std::views::reverse) {
      for (const ValueId id : node.outputs) {
        inputs.erase(id);
        if (last_use[id] > stretch) outputs.push_back(id);
      }
      std::ranges::copy_if(node.inputs, std::inserter(inputs, inputs.end()),
                           [&](ValueId id) { return !graph.values[id].constant; });
    }
    runners_.emplace_back(graph, nodes, std::vector(inputs.begin(), inputs.end()), outputs);
  }
  for (Values& values : floats_) {
    for (const Runner& runner : runners_) runner.advance(values);
  }
}

std::vector<Node> Stretches::nodes_of(const Graph& graph, size_t stretch, size_t count) const {
  const auto start = [&](size_t index) { return (index * nodes_ + count - 1) / count; };
  return unpinned(std::span(graph.nodes).subspan(start(stretch), start(stretch + 1) - start(stretch)));
}

double Stretches::noise(size_t stretch, const Graph& variant) const {
  const Runner changed(variant, nodes_of(variant, stretch, size()), runners_[stretch].inputs(),
                       runners_[stretch].outputs());
  Tally tally;
  for (const Values& floats : floats_) {
    Values values;
    for (size_t next = stretch; next < size(); ++next)
      (next == stretch ? changed : runners_[next]).advance(values, floats);
    tally_parts(parts_, values, floats, tally);
  }
  return tally.total_noise();
}

}  // namespace hexane
