#include "compiler/pipeline/text_accuracy.h"

#include <cmath>

#include "compiler/quant/recipe.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

struct Energies {
  double signal = 0;
  double noise = 0;

  void add(std::span<const float> actual, std::span<const float> expected) {
    for (size_t i = 0; i < expected.size(); ++i) {
      const double error = double{actual[i]} - expected[i];
      signal += double{expected[i]} * expected[i];
      noise += error * error;
    }
  }

  bool has_signal() const { return signal > 0 && std::isfinite(signal); }

  // Always finite, since JSON has no other numbers.
  double sqnr() const {
    constexpr double kLimit = 150;  // dB; beyond what float32 can show
    const double decibels = 10 * std::log10(signal / noise);
    return std::isnan(decibels) ? -kLimit : std::clamp(decibels, -kLimit, kLimit);
  }
};

// Every row weighs the same, or the few tokens with outliers would hide all others.
Energies by_row(std::span<const float> actual, const Tensor& expected) {
  const size_t size = expected.shape().back();
  Energies all;
  for (size_t start = 0; start < actual.size(); start += size) {
    Energies row;
    row.add(actual.subspan(start, size), expected.values<float>().subspan(start, size));
    if (row.has_signal()) all = {all.signal + 1, all.noise + row.noise / row.signal};
  }
  return all;
}

// The decoder's first node, without reading the whole table.
LiveValues embedded(const Decoder& decoder, const std::vector<int32_t>& tokens) {
  const ValueId id = decoder.graph().nodes.front().outputs[0];
  const std::string& table = decoder.weights().at(decoder.embedding()).front().name;
  Tensor rows(DataType::kFloat32, decoder.graph().values[id].shape);
  for (float* next = rows.values<float>().data(); const int32_t token : tokens)
    next = std::ranges::copy(decoder.checkpoint().floats(table, token, 1), next).out;
  return {{id, std::move(rows)}};
}

std::vector<float> log_softmax(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const float offset = largest + static_cast<float>(std::log(total));
  std::vector<float> result(logits.begin(), logits.end());
  for (float& logit : result) logit -= offset;
  return result;
}

ptrdiff_t top_choice(std::span<const float> logits) { return std::ranges::max_element(logits) - logits.begin(); }

}  // namespace

// With 4 bits, a trained model's logits are usually far under 20 dB, and yet it writes much the same text: most are of
// tokens that it would never choose. Its predictions then decide. Those of an untrained model are no such evidence.
TextAccuracy::Grade TextAccuracy::grade() const {
  // SmolLM2-135M has about 0.3 with uncalibrated 4-bit weights, which cost it a fifth in perplexity.
  constexpr double kMostGood = 0.2;
  constexpr double kMostUsable = 0.4;
  if (sqnr >= kLeastUsableSqnr || (is_trained && divergence <= kMostGood)) return Grade::kGood;
  return is_trained && divergence <= kMostUsable ? Grade::kUsable : Grade::kWrong;
}

std::string TextAccuracy::text() const {
  return formatted(
      "{:.1f} dB against float on {} held-out tokens, with a KL divergence of {:.3f} and the same top token "
      "on {:.0f}%",
      sqnr, tokens, divergence, 100 * agreement);
}

FloatLogits::FloatLogits(const Checkpoint& checkpoint, Passages passages, const Progress& progress)
    : passages_(std::move(passages)) {
  if (passages_.empty()) return;
  const Decoder decoder(checkpoint, std::ssize(passages_.front()));
  const Graph& graph = decoder.graph();
  std::vector<LiveValues> live;
  live.reserve(passages_.size());
  for (const std::vector<int32_t>& tokens : passages_) live.push_back(embedded(decoder, tokens));
  for (size_t position = 1; position < graph.nodes.size(); ++position) {
    progress("measuring", position + 1, graph.nodes.size());
    run_in_float(decoder, position, live);
  }
  for (LiveValues& values : live) logits_.push_back(std::move(values.at(graph.outputs[0])));
}

std::optional<TextAccuracy> FloatLogits::compare(llm::Context& context) const {
  Energies energies;
  TextAccuracy sums{};
  double gain = 0;  // of the float model over chance, less half of what a perfect one would have
  for (size_t number = 0; number < passages_.size(); ++number) {
    const std::vector<int32_t>& tokens = passages_[number];
    const auto add = [&](size_t position, std::span<const float> actual) {
      const std::span expected = logits_[number].values<float>().subspan(position * actual.size(), actual.size());
      const std::vector<float> ours = log_softmax(actual);
      const std::vector<float> theirs = log_softmax(expected);
      energies.add(actual, expected);
      for (size_t i = 0; i < ours.size(); ++i) sums.divergence += std::exp(theirs[i]) * (theirs[i] - ours[i]);
      sums.agreement += top_choice(actual) == top_choice(expected) ? 1 : 0;
      ++sums.tokens;
      if (position + 1 < tokens.size()) gain += theirs[tokens[position + 1]] + std::log(actual.size()) / 2;
    };
    context.evaluate(tokens, {tokens.size(), add});
  }
  if (!energies.has_signal()) return std::nullopt;
  const auto count = static_cast<double>(sums.tokens);
  return TextAccuracy{sums.tokens, energies.sqnr(), std::max(sums.divergence / count, 0.0), sums.agreement / count,
                      gain > 0};
}

bool is_branch_output(const std::string& name) { return name.ends_with("o_proj") || name.ends_with("down_proj"); }

std::string first_poor_layer(const Checkpoint& checkpoint, const std::vector<int32_t>& tokens, const TextTrace& trace) {
  const Decoder decoder(checkpoint, std::ssize(tokens));
  const Graph& graph = decoder.graph();
  LiveValues live = embedded(decoder, tokens);
  for (size_t position = 1; position + 1 < graph.nodes.size(); ++position) {
    run_in_float(decoder, position, {&live, 1});
    const ValueId id = graph.nodes[position].outputs[0];
    const std::string& name = graph.values[id].name;
    if (!trace.contains(name)) continue;
    const Energies energies = by_row(trace.at(name), live.at(id));
    if (energies.has_signal() && energies.sqnr() < kLeastUsableSqnr)
      return formatted("'{}', with {:.1f} dB", name.substr(0, name.rfind('.')), energies.sqnr());
  }
  return formatted("'{}'", graph.nodes.back().name);
}

}  // namespace hexane
