#include "compiler/quant/mixed_precision/search.h"

#include <numeric>

#include "compiler/quant/mixed_precision/approximation.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// The samples show so few numbers of these values that fresh inputs would soon pass a range of 8 bits. And at less than
// a vector, 16 bits cost next to nothing.
Widening small_values(std::span<const Graph> methods) {
  constexpr int64_t kFew = 32;
  Widening widening;
  for (const Graph& graph : methods) {
    for (const Value& value : graph.values) {
      if (!value.constant && element_count(value.shape) <= kFew) widening.values.insert(value.name);
    }
  }
  return widening;
}

Widening widened_by(Widening widening, std::span<const Promotion> promotions) {
  for (const Promotion& promotion : promotions) {
    widening.values.insert(promotion.widening.values.begin(), promotion.widening.values.end());
    widening.weights.insert(promotion.widening.weights.begin(), promotion.widening.weights.end());
  }
  return widening;
}

constexpr double kEnough = 0.9;  // of the noise allowed: a pass that is this near the limit is not worth another round

// How many of the promotions to make. The measured noise is nearly linear in the estimated noise of those that are
// left, so each guess is interpolated between the last count that failed and the last that passed.
size_t fewest_promotions(std::span<const Promotion> promotions, double allowed, size_t rounds,
                         const std::function<double(size_t)>& noise_after) {
  constexpr double kAim = 0.96;  // of what is allowed
  std::vector<double> left(promotions.size() + 1);
  for (size_t i = promotions.size(); i-- > 0;) left[i] = left[i + 1] + promotions[i].noise;

  size_t fails = 0;
  size_t passes = promotions.size();
  int streak = 0;  // of passes, or of failures if it is negative
  for (size_t round = 0; round < rounds && passes - fails > 1; ++round) {
    const double aim = std::lerp(noise_after(passes), allowed, kAim);
    const double share = (aim - noise_after(passes)) / (noise_after(fails) - noise_after(passes));
    size_t guess = fails + 1;
    while (guess + 1 < passes && left[guess] > std::lerp(left[passes], left[fails], share)) ++guess;
    // Creeping up on the limit from one side would use up the rounds with little gained.
    if (std::abs(streak) >= 2) guess = std::midpoint(guess, streak > 0 ? fails : passes);
    const bool has_passed = noise_after(guess) <= allowed;
    (has_passed ? passes : fails) = guess;
    streak = has_passed ? std::max(streak, 0) + 1 : std::min(streak, 0) - 1;
    if (passes == guess && noise_after(guess) > kEnough * allowed) break;
  }
  return passes;
}

// The nodes that auto may keep in float, in the order of a run. QDQ encodings and the user's recipes are not its to
// change.
std::vector<std::string> free_nodes(const Calibrated& model) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Graph& graph : model.methods) {
    for (const Node& node : graph.nodes) {
      const bool has_qdq =
          graph.values[node.outputs[0]].qdq || (channels_of(graph, node) && graph.values[node.inputs[1]].qdq);
      const bool is_free = !has_qdq && model.goal.override_for(node.name) == nullptr;
      if (is_free && !activations_of(graph, node).empty() && seen.insert(node.name).second) names.push_back(node.name);
    }
  }
  return names;
}

}  // namespace

Decision cheapest_widths(Candidates candidates, const Evaluator& evaluator, const Trial& trial, double margin) {
  const Widening least = small_values(candidates.methods());
  std::vector<Promotion> promotions;
  const auto after = [&](size_t count) {
    const std::span made = std::span(promotions).first(count);
    Quantised quantised = candidates.at(widened_by(least, made));
    // The last candidate is the best that integers can do.
    if (candidates.capabilities().approximates && count < promotions.size())
      allow_approximation(quantised, candidates, made);
    return quantised;
  };
  std::map<size_t, NoiseEstimate> estimates;
  const auto noise_after = [&](size_t count) {
    if (!estimates.contains(count)) {
      estimates[count] = trial(after(count));
      log::debug("with {} widened: {:.2f} dB, and at least {:.2f}", count, estimates[count].sqnr(),
                 to_decibels(estimates[count].upper_bound));
    }
    return estimates[count].upper_bound;
  };
  const auto decision = [&](size_t count) { return Decision{after(count), estimates.at(count)}; };

  const double target = candidates.goal().target_sqnr;
  double allowed = to_noise(target + margin);
  const double narrowest = noise_after(0);
  // Outputs that are always zero show nothing.
  if (estimates[0].part == nullptr) return {candidates.at(candidates.everything()), estimates[0]};
  if (narrowest <= allowed) return decision(0);
  promotions = rank_promotions(candidates, evaluator);
  candidates.share_headroom(promotions);
  if (const double loose = noise_after(promotions.size()); loose > to_noise(target + kLeastMargin)) {
    // Headroom gives way only where that is well worth it.
    constexpr double kWorthIt = 0.7;
    candidates.drop_headroom();
    const NoiseEstimate tight = trial(after(promotions.size()));
    if (tight.upper_bound < kWorthIt * loose) {
      estimates[promotions.size()] = tight;
    } else {
      candidates.share_headroom(promotions);
    }
  }
  if (noise_after(promotions.size()) > allowed) {
    if (estimates[promotions.size()].assured_noise() > to_noise(target)) return decision(promotions.size());
    // Only the margin is out of reach, and its last half of a decibel is not worth the cost.
    constexpr double kNearlyBest = 1.12;
    allowed = kNearlyBest * noise_after(promotions.size());
    if (noise_after(0) <= allowed) return decision(0);
  }
  const size_t rounds = affordable(1e10, work_of(candidates.methods()), 6, 10);
  const size_t count = fewest_promotions(promotions, allowed, rounds, noise_after);
  if (count < 2 || !estimates.contains(count - 1) || noise_after(count) > kEnough * allowed) return decision(count);

  // The last promotion took a long stride past the limit. So it goes first, and some of the others can be given up.
  const std::span made = std::span(promotions).first(count);
  std::ranges::rotate(made, made.end() - 1);
  std::erase_if(estimates, [&](const auto& entry) { return entry.first != 0 && entry.first != count; });
  return decision(fewest_promotions(made, allowed, rounds / 2, noise_after));
}

// It starts with every node in float, and quantises ever shorter runs of them. A run may take up only half of the noise
// that is still allowed, lest one that nearly fails leave nothing for the harmless runs after it.
std::set<std::string> fewest_float_nodes(Calibrated& model, const Capabilities& capabilities, const Trial& trial,
                                         double allowed, size_t most_trials) {
  const auto noise_with = [&](const std::set<std::string>& in_float) {
    const Candidates candidates(model, capabilities, in_float);
    const double noise = trial(candidates.at(candidates.everything())).assured_noise();
    log::debug("with {} in float: {:.2f} dB", plural(in_float.size(), "node"), to_decibels(noise));
    return noise;
  };
  const std::vector<std::string> names = free_nodes(model);
  std::set<std::string> in_float(names.begin(), names.end());
  double noise = noise_with(in_float);
  if (noise > allowed) return {};

  std::deque<std::span<const std::string>> runs;
  const auto halve = [&](std::span<const std::string> run) {
    if (run.size() > 1) runs.insert(runs.end(), {run.first(run.size() / 2), run.subspan(run.size() / 2)});
  };
  halve(names);
  for (size_t trials = 0; !runs.empty() && trials < most_trials; ++trials, runs.pop_front()) {
    const std::span run = runs.front();
    std::set<std::string> fewer = in_float;
    for (const std::string& name : run) fewer.erase(name);
    if (const double more = noise_with(fewer); more <= (run.size() > 1 ? (noise + allowed) / 2 : allowed)) {
      in_float = std::move(fewer);
      noise = more;
    } else {
      halve(run);
    }
  }
  return in_float;
}

}  // namespace hexane
