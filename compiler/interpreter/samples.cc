#include "compiler/interpreter/samples.h"

namespace hexane {

std::vector<size_t> spread(size_t count, size_t total) {
  count = std::min(count, total);
  std::vector<size_t> numbers(count);
  for (size_t i = 0; i < count; ++i) numbers[i] = (2 * i + 1) * total / (2 * count);
  return numbers;
}

std::vector<size_t> Samples::fitting(size_t method) const {
  std::vector<size_t> numbers = spread(size(), size());
  std::erase_if(numbers, [&](size_t sample) { return !fits(sample, method); });
  return numbers;
}

std::vector<std::vector<size_t>> Samples::sequences() const {
  std::vector<std::vector<size_t>> all;
  for (size_t step = 0; step < size(); ++step) (follows(step) ? all.back() : all.emplace_back()).push_back(step);
  return all;
}

double work_of(std::span<const Graph> methods) {
  constexpr double kPerElement = 48;
  constexpr double kPerNode = 1e5;
  double work = 1;
  for (const Graph& graph : methods) {
    for (const Node& node : graph.nodes) {
      work += kPerNode + static_cast<double>(graph.macs(node)) +
              kPerElement * static_cast<double>(element_count(graph.values[node.outputs[0]].shape));
    }
  }
  return work;
}

size_t affordable(double budget, double work, size_t least, size_t most) {
  return static_cast<size_t>(std::clamp(budget / work, static_cast<double>(least), static_cast<double>(most)));
}

}  // namespace hexane
