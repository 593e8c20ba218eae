#include "compiler/compare/outputs.h"

#include "compiler/quant/analysis/pinned.h"
#include "runtime/base/error.h"

namespace hexane::compare {
namespace {

std::string remark_on(const Part& part) {
  if (!part.output) return "it decides a choice";
  if (part.follows_pinned && part.is_float()) return "only whether its classes stay whole";
  if (part.is_probability) return "by its absolute error";
  return part.groups.sizes.empty() ? "" : formatted("the worst of {} scales", part.groups.sizes.size());
}

// Orders parts from the worst to the best.
double standing(const OutputReport& part) {
  return part.accuracy.sqnr().value_or(part.accuracy.is_poor(0) ? -kExactSqnr : kExactSqnr);
}

}  // namespace

void check_spec(const Tensor& tensor, const TensorSpec& spec) {
  if (tensor.type() != spec.type || tensor.shape() != spec.shape)
    fail("a run gave {} {} for {}", info(tensor.type()).name, to_string(tensor.shape()), to_string(spec));
}

OutputEvaluator::OutputEvaluator(const Graph& graph, const index::PlanT& plan, Parts parts,
                                 const std::map<ValueId, size_t>& layers)
    : graph_(graph), plan_(plan), parts_(std::move(parts)) {
  const std::vector<bool> is_random = downstream_of(graph, Trait::kRandom);
  std::erase_if(parts_, [&](const Part& part) { return part.output && is_random[part.value]; });
  std::erase_if(
      parts_, [&](const Part& part) { return !part.output && (part.follows_pinned || !layers.contains(part.value)); });
  for (const Part& part : parts_) {
    auto layer = layers.find(part.value);
    if (layer == layers.end()) layer = layers.find(graph.outputs[part.output.value()]);
    reports_.push_back({.spec = part.spec,
                        .layer = layer != layers.end() ? std::optional(layer->second) : std::nullopt,
                        .remark = remark_on(part)});
    if (!part.output) needed_.insert(part.spec.name);
  }
  for (const ValueId id : graph.outputs) needed_.insert(graph.values[id].name);
  for (const auto& part : plan.output_parts) needed_.insert(part->value->name);
}

// Assembles the outputs from the values. Any that is missing, as a constant is, comes from `otherwise`.
std::vector<Tensor> OutputEvaluator::outputs(const Lookup& values, std::span<const Tensor> otherwise) const {
  std::vector<Tensor> all;
  for (const TensorSpec& spec : graph_.specs(graph_.outputs)) {
    const bool is_found = values.contains(spec.name) &&
                          std::ranges::count(plan_.output_parts, all.size(), &index::OutputPartT::output) == 0;
    all.push_back(is_found ? *values.at(spec.name) : otherwise[all.size()]);
    check_spec(all.back(), spec);
  }
  for (const auto& part : plan_.output_parts) {
    if (!values.contains(part->value->name)) continue;
    const Tensor& tensor = *values.at(part->value->name);
    Tensor& whole = all[part->output];
    check_spec(tensor, spec_of(*part->value));
    scatter(converted(tensor, whole.type()), {part->offset, {part->strides.begin(), part->strides.end()}},
            whole.values<uint8_t>());
  }
  return all;
}

void OutputEvaluator::add(const Run& run) {
  const std::vector<Tensor> exact = outputs(run.exact, run.source);
  const std::vector<Tensor> delivered = outputs(run.delivered, run.source);
  const std::vector<Tensor> produced = outputs(run.produced, delivered);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    OutputReport& report = reports_[i];
    if (!part.output) {
      report.accuracy.add(part, *run.produced.at(part.spec.name), *run.exact.at(part.spec.name));
      continue;
    }
    const auto add = [&](Accuracy& accuracy, std::span<const Tensor> actual, std::span<const Tensor> expected) {
      if (graph_.has_state()) return accuracy.add_rows(actual[*part.output], expected[*part.output]);
      accuracy.add(part, part.within(actual), part.within(expected));
    };
    add(report.accuracy, delivered, exact);
    if (!part.follows_pinned && !run.source.empty()) add(report.rewritten, exact, run.source);
    if (!run.checks_device) continue;
    add(report.graph ? *report.graph : report.graph.emplace(), produced, exact);
    add(report.engine ? *report.engine : report.engine.emplace(), delivered, produced);
  }
}

void OutputEvaluator::add_streamed(std::span<const Tensor> delivered, std::span<const Tensor> source) {
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].output) continue;
    if (!has_streamed_) reports_[i].one_step = std::exchange(reports_[i].accuracy, {});
    reports_[i].accuracy.add(parts_[i], parts_[i].within(delivered), parts_[i].within(source));
  }
  has_streamed_ = true;
}

// The positions of each output's parts. Floats that follow a choice cannot be compared, so the values that decide the
// choice stand in for them.
std::vector<std::vector<size_t>> OutputEvaluator::parts_by_output() const {
  std::vector<std::vector<size_t>> lists(graph_.outputs.size());
  std::vector<size_t> deciding;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const std::optional<size_t> output = parts_[i].output;
    (output ? lists[*output] : deciding).push_back(i);
  }
  const auto is_hidden = [&](size_t i) { return parts_[i].follows_pinned; };
  for (size_t output = 0; output < lists.size(); ++output) {
    std::vector<size_t>& list = lists[output];
    if (std::ranges::none_of(list, is_hidden) || info(graph_.values[graph_.outputs[output]].type).kind != 'f') continue;
    std::erase_if(list,
                  [&](size_t i) { return is_hidden(i) && (!parts_[i].is_float() || reports_[i].accuracy.is_empty()); });
    list.insert(list.end(), deciding.begin(), deciding.end());
  }
  return lists;
}

std::vector<OutputReport> OutputEvaluator::conclude() const {
  const std::vector<std::vector<size_t>> lists = parts_by_output();
  std::vector<OutputReport> outputs;
  for (const TensorSpec& spec : graph_.specs(graph_.outputs)) {
    std::vector parts = map_to_vector(lists[outputs.size()], [&](size_t i) { return reports_[i]; });
    OutputReport& output =
        outputs.emplace_back(parts.empty() ? OutputReport{.spec = {}, .layer = {}, .is_compared = false}
                                           : std::ranges::min(parts, {}, standing));
    output.spec = spec;
    if (parts.size() < 2) continue;
    output.remark = "its worst part";
    output.parts = std::move(parts);
  }
  return outputs;
}

}  // namespace hexane::compare
