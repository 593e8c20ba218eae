#include "compiler/pipeline/measurement.h"

#include "compiler/interpreter/streams.h"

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

[[noreturn]] void fail_as_unusable(const NoiseEstimate& estimate, const Decision& decision,
                                   std::span<const Graph> methods, const std::string& soc) {
  const std::string cause =
      decision.wanted_in_float.empty()
          ? formatted("It comes from {}, and keeping nodes in float does not help",
                      producer_of(*estimate.part, methods))
          : formatted("Integers cannot serve {}; without --no-fallback, auto keeps such nodes in float",
                      abridged(decision.wanted_in_float));
  fail(
      "on {}, {} has only {:.1f} dB, and under {:g} dB it is not the model's answer. {}. To write the package all the "
      "same, name a recipe or a --target-sqnr; `hexane compare` then shows each layer's noise",
      soc, describe(*estimate.part, methods.front()), estimate.sqnr(), kLeastUsableSqnr, cause);
}

}  // namespace

void report(const Measurement& measurement, const Decision* decision, const Goal& goal, std::span<const Graph> methods,
            index::TargetT& target) {
  const auto& [estimate, samples, is_of_engine] = measurement;
  if (estimate.part == nullptr) return;
  target.measured_sqnr = static_cast<float>(estimate.sqnr());
  std::string& note = target.notes.emplace_back(formatted("measured {:.1f} dB against the source model, on {}",
                                                          estimate.sqnr(), plural(samples, "held-out sample")));
  if (!is_of_engine || !estimate.part->is_visible()) note += " and with its graph in ONNX Runtime";
  const Graph& graph = methods.front();
  const Part& part = *estimate.part;
  const bool is_all =
      graph.outputs.size() == 1 && part.output && part.spec.bytes() >= graph.values[graph.outputs[0]].bytes();
  if (!is_all || part.is_probability) note += ", for " + describe(part, graph);

  if (decision == nullptr || !decision->estimate || estimate.sqnr() >= goal.target_sqnr) return;
  // A model's own rounding may be what the package differs by, which is not Hexane's to mend.
  if (goal.is_default && estimate.sqnr() < kLeastUsableSqnr &&
      (!decision->wanted_in_float.empty() || !has_qdq_encodings(graph)))
    fail_as_unusable(estimate, *decision, methods, target.soc);
  target.notes.push_back(formatted("the target of {} dB is out of reach; `hexane compare` shows where the noise arises",
                                   goal.target_sqnr));
}

// Unoptimised, since x86's fused 8-bit kernels can saturate.
Reference::Reference(const OnnxModel& model, std::span<const Graph> methods, std::span<const Parts> parts,
                     const Samples& samples)
    : methods_(methods), parts_(parts), samples_(samples) {
  const ChunkedSession source(model.reference(), {.optimise = false});
  const auto run = [&](size_t sample, size_t method, size_t) {
    outputs_[{sample, method}] = ort::outputs_of(source, samples.inputs(sample, method));
  };
  for_each_run("running the source model", parts.size(), samples, std::identity(), run);
}

NoiseMeter Reference::measure(Session& session, size_t count) const {
  NoiseMeter meter;
  Feedback feedback(samples_);
  const Subset first(samples_, spread(count, count));
  for_each_run("measuring", parts_.size(), first, std::identity(), [&](size_t sample, size_t method, size_t) {
    const Graph& graph = methods_[method];
    std::vector<Tensor> inputs = samples_.inputs(sample, method);
    for (size_t i = 0; const Tensor& state : feedback.state(sample))
      inputs[position_in(graph.inputs, graph.ties[i++].input)] = state;
    const std::vector<Tensor> actual = session.run(method, inputs);
    feedback.keep(sample,
                  map_to_vector(graph.ties, [&](Tie tie) { return actual[position_in(graph.outputs, tie.output)]; }));
    if (samples_.is_lead_in(sample)) return;
    const std::vector<Tensor>& expected = outputs_.at({sample, method});
    for (const Part& part : parts_[method]) {
      if (!part.output || !part.is_float() || part.is_inner_state) continue;
      if (std::ranges::count(graph.bounded_outputs, *part.output, &BoundedOutput::output) > 0) continue;
      const Shape& shape = expected[*part.output].shape();
      if (shape != actual[*part.output].shape()) {
        fail("the model makes its output '{}' {} here, and not {}; a package's shapes are static",
             session.package().index().methods[method]->outputs[*part.output]->name, to_string(shape),
             to_string(actual[*part.output].shape()));
      }
      meter.add(part, part.within(actual), part.within(expected), Pinning::kFree);
    }
  });
  return meter;
}

}  // namespace hexane
