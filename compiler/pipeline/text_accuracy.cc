#include "compiler/pipeline/text_accuracy.h"

#include <cmath>

#include "compiler/models/transformer.h"
#include "compiler/quant/mixed_precision/noise.h"
#include "compiler/quant/recipe.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

ptrdiff_t top_choice(std::span<const float> logits) { return std::ranges::max_element(logits) - logits.begin(); }

}  // namespace

std::vector<float> log_softmax(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const float offset = largest + static_cast<float>(std::log(total));
  std::vector<float> result(logits.begin(), logits.end());
  for (float& logit : result) logit -= offset;
  return result;
}

// With 4 bits, a trained model's logits are usually far under 20 dB, and yet it writes much the same text: most are of
// tokens that it would never choose. Its predictions then decide. Those of an untrained model are no such evidence.
TextAccuracy::Grade TextAccuracy::grade() const {
  // SmolLM2-135M has about 0.3 with uncalibrated 4-bit weights, which cost it a fifth in perplexity.
  constexpr double kMostGood = 0.2;
  constexpr double kMostUsable = 0.4;
  if (sqnr >= kLeastUsableSqnr || (is_trained && divergence <= kMostGood)) return Grade::kGood;
  return is_trained && divergence <= kMostUsable ? Grade::kUsable : Grade::kWrong;
}

bool TextAccuracy::may_calibrate_well() const {
  constexpr double kMostGain = 4;  // in the error's energy; it is 3.3 for SmolLM2-135M, and 2 for 360M
  TextAccuracy hoped = *this;
  hoped.sqnr += 10 * std::log10(kMostGain);
  hoped.divergence /= kMostGain;
  return hoped.grade() == Grade::kGood;
}

std::string TextAccuracy::text() const {
  return formatted(
      "{:.1f} dB against float on {} held-out tokens, with a KL divergence of {:.3f} and the same top token "
      "on {:.0f}%",
      sqnr, tokens, divergence, 100 * agreement);
}

FloatLogits::FloatLogits(const Graph& model, TokenSamples samples) : samples_(std::move(samples)) {
  if (samples_.size() == 0) return;
  const Graph graph = with_tokens(model, samples_.length());
  const auto keep = [&](size_t, size_t, const Seen& seen) {
    for (const auto& [id, logits] : seen) logits_.emplace_back(logits.begin(), logits.end());
  };
  observe({&graph, 1}, samples_, {"measuring", [&](size_t) { return graph.outputs; }, keep});
}

std::optional<TextAccuracy> FloatLogits::compare(llm::Context& context) const {
  Energy energy;
  TextAccuracy sums{};
  double gain = 0;  // of the float model over chance, less half of what a perfect one would have
  for (size_t number = 0; number < samples_.size(); ++number) {
    const std::vector<int32_t>& tokens = sequences()[number];
    const auto add = [&](size_t position, std::span<const float> actual) {
      const std::span expected = std::span(logits_[number]).subspan(position * actual.size(), actual.size());
      const std::vector<float> ours = log_softmax(actual);
      const std::vector<float> theirs = log_softmax(expected);
      energy += energy_of(actual, expected);
      for (size_t i = 0; i < ours.size(); ++i) sums.divergence += std::exp(theirs[i]) * (theirs[i] - ours[i]);
      sums.agreement += top_choice(actual) == top_choice(expected) ? 1 : 0;
      ++sums.tokens;
      if (position + 1 < tokens.size()) gain += theirs[tokens[position + 1]] + std::log(actual.size()) / 2;
    };
    context.evaluate(tokens, {tokens.size(), add});
  }
  if (!(energy.signal > 0 && std::isfinite(energy.signal))) return std::nullopt;
  const auto count = static_cast<double>(sums.tokens);
  return TextAccuracy{sums.tokens, to_decibels(energy.ratio()), std::max(sums.divergence / count, 0.0),
                      sums.agreement / count, gain > 0};
}

TextTrace trace_text(llm::Context& context, std::span<const llm::Token> tokens,
                     const std::function<bool(const std::string&)>& is_wanted) {
  TextTrace traced;
  llm::Context::Evaluation evaluation{tokens.size()};
  evaluation.trace = [&](const index::PartitionT& partition, uint32_t id, const Tensor& rows) {
    const std::string& name = partition.values[id]->name;
    if (is_wanted(name)) std::ranges::copy(rows.values<float>(), std::back_inserter(traced[name]));
  };
  context.evaluate(tokens, evaluation);
  return traced;
}

std::set<std::string> branch_outputs(const Graph& model) {
  std::set<std::string> names;
  for (const Node& node : model.nodes) {
    if (node.op == Op::kAdd) names.insert(model.values[node.inputs[1]].name);
  }
  return names;
}

std::string first_poor_layer(const Graph& model, const std::vector<int32_t>& tokens, const TextTrace& trace) {
  const Graph graph = with_tokens(model, std::ssize(tokens));
  std::vector<ValueId> traced;
  for (const Node& node : graph.nodes) {
    if (trace.contains(graph.values[node.outputs[0]].name)) traced.push_back(node.outputs[0]);
  }
  std::optional<std::string> first;
  const auto visit = [&](size_t, size_t, const Seen& seen) {
    for (const auto& [id, expected] : seen) {
      const std::string& name = graph.values[id].name;
      const double sqnr = to_decibels(energy_by_row(trace.at(name), expected, graph.values[id].shape.back()).ratio());
      if (!first && sqnr < kLeastUsableSqnr)
        first = formatted("'{}', with {:.1f} dB", name.substr(0, name.rfind('.')), sqnr);
    }
  };
  observe({&graph, 1}, TokenSamples(TokenSequences{tokens}), {"", [&](size_t) { return traced; }, visit});
  return first.value_or(formatted("'{}'", graph.nodes.back().name));
}

}  // namespace hexane
