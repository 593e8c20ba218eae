// Decides, from a report's figures, whether anything is wrong, and what is to blame.
#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/compare/report.h"
#include "compiler/engines/registry.h"
#include "runtime/base/text.h"

namespace hexane::compare {
namespace {

std::string description(const LayerReport& layer) { return formatted("'{}' ({})", layer.name, layer.type); }

double decibels(const Accuracy& accuracy) { return accuracy.sqnr().value_or(kExactSqnr); }

// Noisy weights can hide a wrong scale on their layer's output. Its reader then seems the first to be wrong, so the
// fault is passed back.
void pass_fault_back(Report& report) {
  constexpr double kLeastGain = 0.15;
  const auto reader =
      std::ranges::find_if(report.layers, [](const LayerReport& layer) { return !layer.fault.empty(); });
  if (reader == report.layers.end()) return;
  for (const size_t input : reader->inputs) {
    LayerReport& layer = report.layers[input];
    if (layer.cause != "weights" || std::abs(layer.gain - 1) < kLeastGain) continue;
    layer.fault =
        formatted("its output is about {:.3g} times what the float layer gives, and its reader '{}' is wrong too",
                  layer.gain, reader->name);
  }
}

std::optional<Verdict> faulty_layer(Report& report) {
  pass_fault_back(report);
  const Blame blame = report.same_source ? Blame::kEngine : Blame::kSource;
  std::vector<size_t> faulty;
  for (size_t i = 0; i < report.layers.size(); ++i) {
    if (report.layers[i].fault.empty()) continue;
    report.layers[i].blame = blame;
    faulty.push_back(i);
  }
  if (faulty.empty()) return std::nullopt;
  const LayerReport& first = report.layers[faulty.front()];
  Verdict verdict{blame,
                  faulty.front(),
                  formatted("The first layer that goes wrong is {}, and {} is to blame.", description(first),
                            report.same_source ? "the engine or a damaged package" : "the other source, most likely,"),
                  {formatted("Quantisation cannot explain it: {}.", first.fault)}};
  if (faulty.size() > 1)
    verdict.details.push_back(
        formatted("Also wrong: {}, perhaps only through it.", plural(faulty.size() - 1, "later layer")));
  verdict.details.emplace_back(report.same_source ? "Compile the package again. If this stays, report it as a bug."
                                                  : "To check the engine, compare with the package's own source.");
  return verdict;
}

std::optional<Verdict> faulty_rewrite(const Report& report) {
  for (const OutputReport& output : report.outputs) {
    constexpr double kLeast = 20;  // dB; in a QDQ model, the least change can tip a rounding
    if (!output.rewritten.is_poor(kLeast)) continue;
    return Verdict{
        Blame::kEngine,
        std::nullopt,
        "The compiler is to blame: its rewrites change the model, even in float.",
        {formatted("Output '{}' is {} after them. Report this as a bug.", output.spec.name, output.rewritten.text())}};
  }
  return std::nullopt;
}

// Two correct engines round differently, and so differ about as much as each does from float.
std::optional<Verdict> faulty_device(const Report& report) {
  constexpr double kMargin = 8;       // dB
  constexpr double kGoodEnough = 35;  // dB; an engine's approximations stay above it
  for (const OutputReport& output : report.outputs) {
    if (!output.graph || !output.engine) continue;
    const Accuracy& accuracy = output.one_step ? *output.one_step : output.accuracy;
    const bool worse = accuracy.sqnr() ? decibels(accuracy) < std::min(decibels(*output.graph) - kMargin, kGoodEnough)
                                       : accuracy.agreement() < output.graph->agreement().value_or(1) - 0.1;
    if (!worse) continue;
    std::string engine = report.engine;
    std::ranges::transform(engine, engine.begin(), [](unsigned char c) { return std::toupper(c); });
    return Verdict{
        Blame::kEngine,
        std::nullopt,
        formatted("The engine or a damaged package is to blame: {} does not compute what its QDQ graph does.", engine),
        {formatted("Output '{}' is {} from {}, but {} from the graph on the CPU.", output.spec.name, accuracy.text(),
                   engine, output.graph->text()),
         formatted("A context binary shows no layers. Try another recipe, or --engine {}.",
                   all_engines().front()->name())}};
  }
  return std::nullopt;
}

std::optional<Verdict> drifting_state(const Report& report) {
  for (const OutputReport& output : report.outputs) {
    if (!output.one_step || output.one_step->is_poor(report.min_sqnr) || !output.accuracy.is_poor(report.min_sqnr))
      continue;
    return Verdict{Blame::kQuantisation,
                   std::nullopt,
                   "Quantisation is to blame: its errors build up in the state.",
                   {formatted("Output '{}' is {} over the sequences, but {} from the float model's state.",
                              output.spec.name, output.accuracy.text(), output.one_step->text()),
                    "Try --quant auto with a higher --target-sqnr, and calibrate on sequences as long as these."}};
  }
  return std::nullopt;
}

// These layers, and those that they depend on through layers that `follows` accepts, in order.
std::vector<size_t> with_ancestors(const Report& report, std::set<size_t> layers, auto follows) {
  for (size_t i = report.layers.size(); i-- > 0;) {
    if (layers.contains(i)) std::ranges::copy_if(report.layers[i].inputs, std::inserter(layers, layers.end()), follows);
  }
  return {layers.begin(), layers.end()};
}

// The layers from which poor values reach a poor output. A loss that the model recovers from, such as a clipped mask's
// before a softmax, is not among them.
std::vector<size_t> trail(const Report& report) {
  std::set<size_t> last;
  for (const OutputReport& output : report.outputs) {
    if (output.layer && output.accuracy.is_poor(report.min_sqnr)) last.insert(*output.layer);
  }
  return with_ancestors(report, last, [&](size_t i) { return report.layers[i].accumulated.is_poor(report.min_sqnr); });
}

std::optional<Verdict> lossy_layer(Report& report) {
  constexpr size_t kShown = 3;
  std::vector<size_t> layers = trail(report);
  if (layers.empty()) return std::nullopt;
  const auto loses_much = [&](size_t i) { return report.layers[i].own.is_poor(report.min_sqnr); };
  const auto sudden = std::ranges::find_if(layers, loses_much);
  const size_t first = sudden != layers.end() ? *sudden : layers.front();
  for (const size_t i : layers) {
    if (i == first || loses_much(i))
      report.layers[i].blame = report.layers[i].judged ? Blame::kQuantisation : Blame::kUnknown;
  }

  const LayerReport& layer = report.layers[first];
  Verdict verdict{layer.blame, first,
                  formatted("The first layer that goes wrong is {}, {}.", description(layer),
                            layer.judged ? "and quantisation is to blame"
                                         : "but too little of it can be seen to tell quantisation from the engine")};
  verdict.details.push_back(sudden != layers.end()
                                ? formatted("Alone it gives {}.", layer.own.text())
                                : formatted("No layer loses much alone, but the losses add up, and here they reach {}.",
                                            layer.accumulated.text()));
  if (sudden != layers.end() && !layer.cause.empty())
    verdict.details.push_back(formatted("Most of its error is from {}: {}.", layer.cause, layer.advice));

  if (sudden == layers.end()) {
    layers = with_ancestors(report, {layers.back()}, [](size_t) { return true; });
    std::erase_if(layers, loses_much);  // if that mattered, they would be on the trail
    const auto is_narrow = [&](size_t i) {
      return report.layers[i].widths.starts_with("8a") || report.layers[i].widths.ends_with("a4w");
    };
    verdict.details.emplace_back(
        std::ranges::any_of(layers, is_narrow)
            ? "More bits would help: --quant auto with a higher --target-sqnr, or 16a8w."
            : "Activations have 16 bits already. Try 16a16w, or samples more like this input.");
  }
  std::erase_if(layers, [&](size_t i) { return report.layers[i].cause.empty(); });
  std::ranges::sort(layers, {}, [&](size_t i) { return std::pair(decibels(report.layers[i].own), i); });
  layers.resize(std::min(layers.size(), kShown));
  if (layers.size() > 1) {
    verdict.details.push_back(formatted("The worst alone are {}.", join(layers, ", ", [&](size_t i) {
                                          const LayerReport& worst = report.layers[i];
                                          return formatted("'{}' ({}, {})", worst.name, worst.own.text(), worst.cause);
                                        })));
  }
  return verdict;
}

Verdict all_is_well(const Report& report) {
  Verdict verdict{.headline = "Nothing is wrong."};
  const auto unjudged = static_cast<size_t>(std::ranges::count(report.layers, false, &LayerReport::judged));
  verdict.details.push_back(formatted(
      "No output is below {:g} dB, and no layer has more error than quantisation explains.", report.min_sqnr));
  if (unjudged > 0) verdict.details.push_back(formatted("{} could not be judged alone.", plural(unjudged, "layer")));
  return verdict;
}

}  // namespace

void reach_verdict(Report& report) {
  std::optional<Verdict> verdict = faulty_rewrite(report);
  if (!verdict) verdict = faulty_layer(report);
  if (!verdict) verdict = drifting_state(report);
  if (!verdict) verdict = faulty_device(report);
  if (!verdict) verdict = lossy_layer(report);
  report.verdict = verdict ? *verdict : all_is_well(report);
  if (!report.same_source)
    report.verdict.details.push_back(formatted("{} is not the file that the package was compiled from.", report.model));
}

}  // namespace hexane::compare
