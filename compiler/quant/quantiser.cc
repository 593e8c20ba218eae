#include "compiler/quant/quantiser.h"

#include <array>
#include <cmath>

#include "compiler/quant/equalise.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// How many times `work` fits into a budget, within limits.
size_t affordable(double budget, double work, size_t least, size_t most) {
  return static_cast<size_t>(std::clamp(budget / work, static_cast<double>(least), static_cast<double>(most)));
}

size_t samples_to_check(double work) { return affordable(2e11, work, 3, 16); }

double decibels(double noise) { return -10 * std::log10(std::max(noise, 1e-20)); }

// How many of the steps to take. The noise is nearly linear in the blame that is left, so each guess is interpolated
// between the last count that failed and the last that passed.
size_t fewest_steps(std::span<const Step> steps, double allowed, size_t rounds,
                    const std::function<double(size_t)>& noise_after) {
  constexpr double kAim = 0.94;    // of what is allowed
  constexpr double kEnough = 0.8;  // a pass that is this near the limit is not worth another round
  std::vector<double> left(steps.size() + 1);
  for (size_t i = steps.size(); i-- > 0;) left[i] = left[i + 1] + steps[i].blame;

  size_t fails = 0;
  size_t passes = steps.size();
  for (size_t round = 0; round < rounds && passes - fails > 1; ++round) {
    const double aim = std::lerp(noise_after(passes), allowed, kAim);
    const double share = (aim - noise_after(passes)) / (noise_after(fails) - noise_after(passes));
    size_t guess = fails + 1;
    while (guess + 1 < passes && left[guess] > std::lerp(left[passes], left[fails], share)) ++guess;
    // Creeping up on the limit from below would use up the rounds with nothing gained.
    if (round >= 2 && passes == steps.size()) guess += (passes - guess) / 4;
    (noise_after(guess) <= allowed ? passes : fails) = guess;
    if (passes == guess && noise_after(guess) > kEnough * allowed) break;
  }
  return passes;
}

std::string describe_widths(const Graph& graph) {
  std::array<size_t, 2> activations{};
  std::array<size_t, 2> layers{};
  std::array<double, 2> macs{};
  for (const ValueId id : graph.inputs) {
    if (graph.values[id].encoding) ++activations[graph.values[id].encoding->bits > 8];
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (graph.values[id].encoding) ++activations[graph.values[id].encoding->bits > 8];
    }
    if (!node.quantised) continue;
    if (channels_of(graph, node)) ++layers[encoding_read(graph, node, 1).bits > 8];
    const auto bytes = [&](size_t i) {
      return graph.values[node.inputs[i]].encoding && encoding_read(graph, node, i).bits > 8 ? 2 : 1;
    };
    if (const auto count = static_cast<double>(graph.macs(node)); count > 0)
      macs = {macs[0] + count, macs[1] + count * bytes(0) * bytes(1)};
  }
  if (activations[1] + layers[1] == 0) return "8 bits throughout";
  return formatted("16 bits for {} of {} and the weights of {} of {}{}", activations[1],
                   plural(activations[0] + activations[1], "activation"), layers[1],
                   plural(layers[0] + layers[1], "layer"),
                   macs[0] > 0 ? formatted(" ({:.2f} times the byte products of 8a8w)", macs[1] / macs[0]) : "");
}

}  // namespace

Quantiser::Quantiser(std::vector<Graph> methods, const Samples& samples, Goal goal)
    : methods_(std::move(methods)), samples_(samples), goal_(std::move(goal)), work_(work_of(methods_)) {
  for (Graph& graph : methods_) {
    for (Node& node : graph.nodes) {
      const Recipe* chosen = goal_.override_for(node.name);
      if (chosen != nullptr && !chosen->is_integer()) node.float_reason = "--quant-node keeps it in float";
    }
  }
  constexpr size_t kFewestToHoldOut = 8;
  if (goal_.recipe.is_auto() && samples.size() >= kFewestToHoldOut)
    held_out_ = spread(std::min(samples.size() / 4, samples_to_check(work_)), samples.size());
  if (samples.size() > 0) {
    equalise(methods_, samples, affordable(4e11, work_, 8, 256), goal_.recipe);
    statistics_ = calibrate(methods_, samples, held_out_);
    // Before any mask is softened.
    if (goal_.recipe.is_auto())
      judge_.emplace(methods_, samples,
                     held_out_.empty() ? spread(samples_to_check(work_), samples.size()) : held_out_);
  }
  for (Graph& graph : methods_) ranges_.emplace_back(graph, statistics_);
}

const Quantised& Quantiser::quantise(const Abilities& abilities) {
  if (!results_.contains(abilities))
    results_[abilities] = goal_.recipe.is_auto() ? search(abilities) : Quantised{encode_all({}, abilities), {}};
  return results_[abilities];
}

Encoded Quantiser::encode_method(size_t method, const Widening& widening, const Abilities& abilities) {
  const Ranges& ranges = ranges_[method];
  return encode(ranges, Widths(ranges.graph(), ranges.flow(), goal_, widening, abilities), abilities, rounder_);
}

std::vector<Graph> Quantiser::encode_all(const Widening& widening, const Abilities& abilities) {
  std::vector<Graph> graphs;
  graphs.reserve(methods_.size());
  for (size_t method = 0; method < methods_.size(); ++method)
    graphs.push_back(encode_method(method, widening, abilities).graph);
  return graphs;
}

// The most noise for the least cost first.
std::vector<Step> Quantiser::ranked_steps(const Abilities& abilities) {
  Steps steps;
  for (size_t method = 0; method < methods_.size(); ++method) {
    samples_.show_progress("finding the noisy layers", method, methods_.size());
    std::vector<std::vector<Tensor>> inputs;
    for (const size_t sample : judge_->chosen()) {
      if (samples_.fits(sample, method) && inputs.size() < affordable(5e9, work_, 1, 4))
        inputs.push_back(samples_.inputs(sample, method));
    }
    Blame(ranges_[method], goal_, abilities)
        .add_steps(encode_method(method, {}, abilities), inputs, affordable(5e11, work_, 4, 32), steps);
  }
  samples_.show_progress("finding the noisy layers", methods_.size(), methods_.size());

  std::vector<Step> ranked;
  ranked.reserve(steps.size());
  for (auto& [name, step] : steps) {
    log::debug("widening {} would remove noise at -{:.1f} dB, for {:.3g} multiplications", name, decibels(step.blame),
               step.cost);
    ranked.push_back(std::move(step));
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const Step& step) { return step.blame / (step.cost + 1); });
  return ranked;
}

Quantised Quantiser::search(const Abilities& abilities) {
  if (!judge_) {
    Widening all;
    for (const Graph& graph : methods_)
      std::ranges::transform(graph.values, std::inserter(all.values, all.values.end()), &Value::name);
    return {
        encode_all(all, abilities),
        {"auto had no samples to measure: any encodings that the model has are kept, and other values have 16 bits"}};
  }

  std::vector<Step> steps;
  const auto encode_after = [&](size_t count) {
    Widening widening;
    for (const Step& step : std::span(steps).first(count)) {
      widening.values.insert(step.widening.values.begin(), step.widening.values.end());
      widening.weights.insert(step.widening.weights.begin(), step.widening.weights.end());
    }
    return encode_all(widening, abilities);
  };
  std::map<size_t, Verdict> verdicts;
  const auto noise_after = [&](size_t count) {
    if (!verdicts.contains(count)) {
      verdicts[count] = judge_->measure(encode_after(count));
      log::debug("with {} widened: {:.2f} dB, and at least {:.2f}", count, decibels(verdicts[count].noise),
                 decibels(verdicts[count].upper_bound));
    }
    return verdicts[count].upper_bound;
  };

  // Inputs differ, and engines round a little otherwise than ONNX Runtime does. Weights also suit best the samples that
  // they were rounded on.
  const double margin = held_out_.empty() ? 3 : 2;
  double allowed = std::pow(10, -(goal_.target_sqnr + margin) / 10);
  size_t count = 0;
  if (noise_after(0) > allowed) {
    steps = ranked_steps(abilities);
    // If the target is out of reach, the last half of a decibel is not worth its cost.
    constexpr double kNearlyBest = 1.12;
    if (noise_after(steps.size()) > allowed) allowed = kNearlyBest * noise_after(steps.size());
    if (noise_after(0) > allowed) count = fewest_steps(steps, allowed, affordable(1e10, work_, 4, 10), noise_after);
  }

  Quantised result{encode_after(count), {}};
  const double sqnr = decibels(verdicts[count].noise);
  result.notes.push_back(
      formatted("auto chose {}, and measured {:.1f} dB on {}", describe_widths(result.methods.front()), sqnr,
                plural(judge_->chosen().size(), held_out_.empty() ? "calibration sample" : "held-out sample")));
  const Graph& first = methods_.front();
  if (std::ranges::any_of(first.outputs, [&](ValueId id) { return first.values[id].type != DataType::kFloat32; }))
    result.notes.back() += "; for integer and bool outputs, that is of the floats that decide them";
  if (sqnr < goal_.target_sqnr)
    result.notes.push_back(formatted(
        "the target of {} dB is out of reach; `hexane compare` shows where the noise arises", goal_.target_sqnr));
  return result;
}

}  // namespace hexane
