#include "compiler/pipeline/measurement.h"

namespace hexane {
namespace {

// All methods have the same outputs.
std::string describe(const Part& part, const Graph& graph) {
  const std::string what = formatted("{}'{}'", part.is_probability ? "the absolute error of " : "", part.spec.name);
  if (!part.output) return what + ", which decides a choice or an integer";
  const std::string& output = graph.values[graph.outputs[*part.output]].name;
  return output == part.spec.name ? what : formatted("{} in '{}'", what, output);
}

std::string producer_of(const Part& part, std::span<const Graph> methods) {
  for (const Graph& graph : methods) {
    const auto is_it = [&](ValueId id) { return graph.values[id].name == part.spec.name; };
    for (const Node& node : graph.nodes) {
      if (std::ranges::any_of(node.outputs, is_it)) return node.description();
    }
  }
  return "an input";
}

[[noreturn]] void refuse(const Verdict& verdict, const Decision& decision, std::span<const Graph> methods,
                         const std::string& soc) {
  const std::string cause =
      decision.culprits.empty()
          ? formatted("It comes from {}, and keeping nodes in float does not help", producer_of(*verdict.part, methods))
          : formatted("Integers cannot serve {}; without --no-fallback, auto keeps such nodes in float",
                      abridged(decision.culprits));
  fail(
      "on {}, {} has only {:.1f} dB, and under {:g} dB it is not the model's answer. {}. To write the package all the "
      "same, name a recipe or a --target-sqnr; `hexane compare` then shows each layer's noise",
      soc, describe(*verdict.part, methods.front()), verdict.sqnr(), kLeastUsableSqnr, cause);
}

}  // namespace

bool has_own_encodings(std::span<const Graph> methods) {
  return std::ranges::any_of(methods.front().values, [](const Value& value) { return value.qdq.has_value(); });
}

void report(const Measurement& measurement, const Decision* decision, const Goal& goal, std::span<const Graph> methods,
            index::TargetT& target) {
  const auto& [verdict, samples, is_of_engine] = measurement;
  if (verdict.part == nullptr) return;
  target.measured_sqnr = static_cast<float>(verdict.sqnr());
  std::string& note = target.notes.emplace_back(formatted("measured {:.1f} dB against the source model, on {}",
                                                          verdict.sqnr(), plural(samples, "held-out sample")));
  if (!is_of_engine || !verdict.part->is_visible()) note += " and with its graph in ONNX Runtime";
  const Graph& graph = methods.front();
  const Part& part = *verdict.part;
  const bool is_all =
      graph.outputs.size() == 1 && part.output && part.spec.bytes() >= graph.values[graph.outputs[0]].bytes();
  if (!is_all || part.is_probability) note += ", for " + describe(part, graph);

  if (decision == nullptr || !decision->verdict || verdict.sqnr() >= goal.target_sqnr) return;
  if (goal.is_default && verdict.sqnr() < kLeastUsableSqnr &&
      (!decision->culprits.empty() || !has_own_encodings(methods)))
    refuse(verdict, *decision, methods, target.soc);
  target.notes.push_back(formatted("the target of {} dB is out of reach; `hexane compare` shows where the noise arises",
                                   goal.target_sqnr));
}

}  // namespace hexane
