#include "compiler/engines/qnn/checks/tolerance.h"

#include "compiler/engines/qnn/fp16.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/quant/analysis/flow.h"
#include "runtime/base/arrays.h"
#include "runtime/base/log.h"

namespace hexane::qnn {
namespace {

constexpr float kFp16Step = 0x1p-10F;  // relative to a value
constexpr double kFp16Tolerance = 0x1p-8;

// At 16 bits, QNN's LUTs and the short multipliers of older chips are good to about a thousandth of a range.
double steps_allowed(const Encoding& encoding) { return encoding.bits > 8 ? 96 : 1; }
float dither_steps(const Encoding& encoding) { return encoding.bits > 8 ? 24 : 1; }

std::vector<double> numbers_in(const Tensor& tensor) {
  return vector_of<double>(converted(tensor, DataType::kFloat64));
}

// Any result passes where NaN is expected. A mask's huge number may saturate.
double distance(double actual, double expected, bool saturates) {
  if (actual == expected || std::isnan(expected)) return 0;
  if (saturates && std::max(actual, expected) <= -kLargestFp16 / 2) return 0;
  return std::isnan(actual) ? INFINITY : std::abs(actual - expected);
}

// The magnitudes of the numbers that are neither zero nor a mask's.
std::vector<double> magnitudes_in(const std::vector<double>& numbers) {
  std::vector<double> magnitudes;
  for (const double x : numbers) {
    if (x != 0 && std::abs(x) < kLargestFp16 / 2) magnitudes.push_back(std::abs(x));
  }
  return magnitudes;
}

struct Errors {
  double largest = 0;
  double energy = 0;

  void add(double error) {
    largest = std::max(largest, error);
    energy += error * error;
  }
};

double root_mean_square(const std::vector<double>& numbers) {
  Errors all;
  for (const double x : numbers) all.add(x);
  return numbers.empty() ? 0 : std::sqrt(all.energy / static_cast<double>(numbers.size()));
}

}  // namespace

std::optional<Encoding> coarsest_encoding(const Graph& graph, std::span<const Node> nodes, ValueId id) {
  std::optional<Encoding> coarsest;
  const auto consider = [&](const std::optional<Encoding>& encoding) {
    if (encoding && (!coarsest || encoding->scale() > coarsest->scale())) coarsest = encoding;
  };
  for (const Node& node : nodes) {
    if (!node.quantised) continue;
    if (std::ranges::count(node.inputs, id) + std::ranges::count(node.outputs, id) > 0)
      consider(graph.values[id].encoding);
    for (const auto& [input, encoding] : node.conversions) {
      if (node.inputs[input] == id) consider(encoding);
    }
  }
  return coarsest;
}

Tensor dithered(const Tensor& tensor, const std::optional<Encoding>& encoding, std::mt19937& random) {
  Tensor result = tensor;
  if (tensor.type() != DataType::kFloat32) return result;
  for (float& x : result.values<float>()) {
    const float noise = uniform(random, -1, 1);
    x = encoding ? x + noise * encoding->scale() : x * (1 + noise * kFp16Step);
  }
  return result;
}

std::vector<Node> with_dither(Graph& graph, std::span<const Node> nodes, std::mt19937& random) {
  std::vector<Node> result;
  for (const Node& node : nodes) {
    const size_t position = result.size();
    result.push_back(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!is_activation(graph.values[node.outputs[i]])) continue;
      const std::optional<Encoding> encoding = coarsest_encoding(graph, nodes, node.outputs[i]);
      const bool is_encoded = encoding.has_value();
      const float reach = is_encoded ? dither_steps(*encoding) * encoding->scale() : 2 * kFp16Step;
      const ValueId clean = result[position].outputs[i] = add_copy(graph, node.outputs[i]);
      Tensor noise(DataType::kFloat32, graph.values[clean].shape);
      for (float& x : noise.values<float>()) x = (is_encoded ? 0.0F : 1.0F) + uniform(random, -reach, reach);
      const std::string name = graph.values[clean].name;
      const std::vector inputs{clean, graph.add_constant(name, std::move(noise))};
      result.push_back({name + "/dither", is_encoded ? Op::kAdd : Op::kMul, inputs, {node.outputs[i]}});
    }
  }
  return result;
}

std::optional<std::string> disagreement(std::string_view subject, const Tensor& actual, const Tensor& expected,
                                        const Tensor& with_dither, const std::optional<Encoding>& encoding) {
  constexpr double kMargin = 2;
  const std::vector<double> got = numbers_in(actual);
  const std::vector<double> wanted = numbers_in(expected);
  const std::vector<double> noisy = numbers_in(with_dither);
  const bool is_fp16 = !encoding && info(expected.type()).kind == 'f';
  const double typical = is_fp16 ? root_mean_square(magnitudes_in(wanted)) : 0;
  const double fixed = encoding ? (steps_allowed(*encoding) + 0.5) * encoding->scale() : kFp16Tolerance * typical;

  double largest = 0;
  Errors excess;
  Errors noise;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double error = distance(got[i], wanted[i], is_fp16);
    const double relative = is_fp16 && std::isfinite(wanted[i]) ? kFp16Tolerance * std::abs(wanted[i]) + 0x1p-24 : 0;
    largest = std::max(largest, error);
    excess.add(std::max(error - fixed - relative, 0.0));
    if (const double moved = distance(noisy[i], wanted[i], is_fp16); std::isfinite(moved)) noise.add(kMargin * moved);
  }
  std::string error =
      encoding ? formatted("{:.0f} steps out", largest / encoding->scale()) : formatted("{:.3g} out", largest);
  log::debug("on the emulator, {} is at most {}", subject, error);
  if (excess.largest <= noise.largest && excess.energy <= noise.energy) return std::nullopt;
  return error;
}

// The median keeps an output's large elements from excusing errors in its small ones.
std::optional<std::string> departure_from_float(const Tensor& actual, const Tensor& expected, float step) {
  const std::vector<double> got = numbers_in(actual);
  const std::vector<double> wanted = numbers_in(expected);
  std::vector<double> magnitudes = magnitudes_in(wanted);
  const auto median = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, median);
  const double typical = magnitudes.empty() ? 0 : *median;
  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double error = distance(got[i], wanted[i], false);
    if (error > kFp16Tolerance * (std::min<double>(std::abs(wanted[i]), kLargestFp16) + typical) + 1.5 * step)
      worst = std::max(worst, error);
  }
  return worst > 0 ? std::optional(formatted("{:.3g} out", worst)) : std::nullopt;
}

}  // namespace hexane::qnn
