#include "compiler/quant/mixed_precision/width_search.h"

#include "runtime/base/log.h"

namespace hexane {
namespace {

// The most noise for the least cost first.
std::vector<Step> ranked_steps(const Candidates& candidates, const Judge& judge) {
  const Samples& samples = judge.samples();
  const size_t methods = candidates.methods().size();
  const double work = work_of(candidates.methods());
  Steps steps;
  for (size_t method = 0; method < methods; ++method) {
    samples.show_progress("finding the noisy layers", method, methods);
    std::vector<Values> starts;
    for (size_t sample = 0; sample < samples.size() && starts.size() < affordable(5e9, work, 1, 4); ++sample) {
      if (samples.fits(sample, method)) starts.push_back(judge.start(sample, method));
    }
    Blame(candidates.ranges(method), candidates.goal(), candidates.capabilities())
        .add_steps(candidates.method_at(method, {}), judge.parts(method), std::move(starts),
                   affordable(5e11, work, 4, 32), steps);
  }
  samples.show_progress("finding the noisy layers", methods, methods);

  std::vector<Step> ranked;
  ranked.reserve(steps.size());
  for (auto& [name, step] : steps) {
    log::debug("widening {} would remove noise at -{:.1f} dB, for {:.3g} multiplications; its sensitivity is {:.3g}",
               name, to_decibels(step.blame), step.cost, step.sensitivity);
    ranked.push_back(std::move(step));
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const Step& step) { return step.blame / (step.cost + 1); });
  return ranked;
}

Widening widening_of(std::span<const Step> steps) {
  Widening widening;
  for (const Step& step : steps) {
    widening.values.insert(step.widening.values.begin(), step.widening.values.end());
    widening.weights.insert(step.widening.weights.begin(), step.widening.weights.end());
  }
  return widening;
}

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

}  // namespace

Outcome cheapest_widths(Candidates candidates, const Judge& judge, const Trial& trial, double margin) {
  std::vector<Step> steps;
  const auto after = [&](size_t count) { return candidates.at(widening_of(std::span(steps).first(count))); };
  std::map<size_t, Verdict> verdicts;
  const auto noise_after = [&](size_t count) {
    if (!verdicts.contains(count)) {
      verdicts[count] = trial(after(count));
      log::debug("with {} widened: {:.2f} dB, and at least {:.2f}", count, verdicts[count].sqnr(),
                 to_decibels(verdicts[count].upper_bound));
    }
    return verdicts[count].upper_bound;
  };
  const auto outcome = [&](size_t count) { return Outcome{after(count), verdicts.at(count)}; };

  const double target = candidates.goal().target_sqnr;
  double allowed = to_noise(target + margin);
  const double narrowest = noise_after(0);
  // Outputs that are always zero show nothing.
  if (verdicts[0].part == nullptr) return {candidates.at(candidates.everything()), verdicts[0]};
  if (narrowest <= allowed) return outcome(0);
  steps = ranked_steps(candidates, judge);
  candidates.share_headroom(steps);
  if (const double roomy = noise_after(steps.size()); roomy > to_noise(target + kLeastMargin)) {
    // Headroom gives way only where that is well worth it.
    constexpr double kWorthIt = 0.7;
    candidates.drop_headroom();
    const Verdict tight = trial(after(steps.size()));
    if (tight.upper_bound < kWorthIt * roomy) {
      verdicts[steps.size()] = tight;
    } else {
      candidates.share_headroom(steps);
    }
  }
  if (noise_after(steps.size()) > allowed) {
    if (verdicts[steps.size()].assured_noise() > to_noise(target)) return outcome(steps.size());
    // Only the margin is out of reach, and its last half of a decibel is not worth the cost.
    constexpr double kNearlyBest = 1.12;
    allowed = kNearlyBest * noise_after(steps.size());
    if (noise_after(0) <= allowed) return outcome(0);
  }
  return outcome(fewest_steps(steps, allowed, affordable(1e10, work_of(candidates.methods()), 4, 10), noise_after));
}

}  // namespace hexane
