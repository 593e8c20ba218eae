#include "compiler/quant/judge.h"

#include <cmath>
#include <ranges>
#include <set>

#include "compiler/quant/flow.h"
#include "compiler/quant/masks.h"

namespace hexane {
namespace {

// The standard error of the pooled ratio.
double uncertainty(std::span<const Energy> samples, const Energy& pooled) {
  if (samples.size() < 2 || pooled.signal == 0) return pooled.ratio() / 2;
  double squares = 0;
  for (const Energy& sample : samples) squares += std::pow(sample.noise - pooled.ratio() * sample.signal, 2);
  const auto count = static_cast<double>(samples.size());
  return std::sqrt(squares * count / (count - 1)) / pooled.signal;
}

}  // namespace

std::vector<ValueId> judged_values(const Graph& graph) {
  std::set<ValueId> ids(graph.outputs.begin(), graph.outputs.end());
  const auto is_decided = [&](ValueId id) { return ids.contains(id) && !is_activation(graph.values[id]); };
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::any_of(node.outputs, is_decided)) ids.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(ids, is_decided);
  return {ids.begin(), ids.end()};
}

void Energy::add(std::span<const float> actual, std::span<const float> expected) {
  const Masked masked(expected);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (masked(actual[i], expected[i])) continue;
    const double error = std::isfinite(actual[i]) ? double{actual[i]} - expected[i] : expected[i];
    signal += double{expected[i]} * expected[i];
    noise += error * error;
  }
}

Judge::Judge(std::span<const Graph> methods, const Samples& samples, std::vector<size_t> chosen)
    : samples_(samples), chosen_(std::move(chosen)) {
  std::ranges::transform(methods, std::back_inserter(judged_), judged_values);
  observe(methods, samples,
          {"running in float", chosen_, [&](size_t method) { return judged_[method]; },
           [&](size_t sample, size_t method, const Seen& seen) {
             for (const auto& [id, values] : seen) answers_[{sample, method, id}].assign(values.begin(), values.end());
           }});
}

Verdict Judge::measure(std::span<const Graph> quantised) const {
  std::map<std::pair<size_t, ValueId>, std::vector<Energy>> energies;
  observe(quantised, samples_,
          {"checking widths", chosen_, [&](size_t method) { return judged_[method]; },
           [&](size_t sample, size_t method, const Seen& seen) {
             for (const auto& [id, values] : seen)
               energies[{method, id}].emplace_back().add(values, answers_.at({sample, method, id}));
           }});
  Verdict worst;
  for (const std::vector<Energy>& each : energies | std::views::values) {
    Energy pooled;
    for (const Energy& sample : each) pooled = {pooled.signal + sample.signal, pooled.noise + sample.noise};
    worst.noise = std::max(worst.noise, pooled.ratio());
    worst.upper_bound = std::max(worst.upper_bound, pooled.ratio() + uncertainty(each, pooled));
  }
  return worst;
}

Stretches::Stretches(const Graph& graph, size_t count, std::span<const std::vector<Tensor>> samples)
    : nodes_(graph.nodes.size()), judged_(judged_values(graph)) {
  std::vector<size_t> last_use(graph.values.size());
  for (size_t position = 0; position < nodes_; ++position) {
    for (const ValueId id : graph.nodes[position].inputs) last_use[id] = position * count / nodes_;
  }
  for (const ValueId id : judged_) last_use[id] = count;

  for (size_t stretch = 0; stretch < count; ++stretch) {
    std::set<ValueId> inputs;
    std::vector<ValueId> outputs;
    for (const Node& node : nodes_of(graph, stretch, count) | std::views::reverse) {
      for (const ValueId id : node.outputs) {
        inputs.erase(id);
        if (last_use[id] > stretch) outputs.push_back(id);
      }
      std::ranges::copy_if(node.inputs, std::inserter(inputs, inputs.end()),
                           [&](ValueId id) { return !graph.values[id].constant; });
    }
    runners_.emplace_back(graph, nodes_of(graph, stretch, count), std::vector(inputs.begin(), inputs.end()), outputs);
  }
  for (const std::vector<Tensor>& sample : samples) {
    Values& values = floats_.emplace_back();
    for (size_t i = 0; i < sample.size(); ++i) values.emplace(graph.inputs[i], sample[i]);
    for (const Runner& runner : runners_) advance(runner, {}, values);
  }
}

std::span<const Node> Stretches::nodes_of(const Graph& graph, size_t stretch, size_t count) const {
  const auto start = [&](size_t index) { return (index * nodes_ + count - 1) / count; };
  return std::span(graph.nodes).subspan(start(stretch), start(stretch + 1) - start(stretch));
}

void Stretches::advance(const Runner& runner, const Values& otherwise, Values& values) {
  std::vector<ort::View> inputs;
  for (const ValueId id : runner.inputs()) inputs.emplace_back((values.contains(id) ? values : otherwise).at(id));
  runner.run(inputs, [&](std::span<const ort::View> results) {
    for (size_t i = 0; i < results.size(); ++i) values.emplace(runner.outputs()[i], results[i].copy());
  });
}

double Stretches::noise(size_t stretch, const Graph& variant) const {
  const Runner changed(variant, nodes_of(variant, stretch, size()), runners_[stretch].inputs(),
                       runners_[stretch].outputs());
  std::map<ValueId, Energy> energies;
  for (const Values& floats : floats_) {
    Values values;
    for (size_t next = stretch; next < size(); ++next)
      advance(next == stretch ? changed : runners_[next], floats, values);
    for (const ValueId id : judged_) {
      if (values.contains(id)) energies[id].add(values.at(id).values<float>(), floats.at(id).values<float>());
    }
  }
  double total = 0;
  for (const Energy& energy : energies | std::views::values) total += energy.ratio();
  return total;
}

}  // namespace hexane
