// The op table's counts of multiply-accumulates (MACs).
#include "compiler/ir/rules.h"

namespace hexane {

double Sizes::size_along(const Shape& shape, int64_t axis) {
  const std::optional<size_t> position = index_within(axis, shape.size());
  return position ? static_cast<double>(std::max<int64_t>(shape[*position], 1)) : 1;
}

double imported_macs(const Graph&, const Node& node) { return node.onnx->macs; }

double weighted_macs(const Graph& graph, const Node& node) {
  const Sizes sizes{graph, node};
  return sizes.outputs() * sizes.rows(1, 0);
}

double matmul_macs(const Graph& graph, const Node& node) {
  const Sizes sizes{graph, node};
  return sizes.outputs() * sizes.size(0, node.attributes.integer("transA", 0) != 0 ? -2 : -1);
}

// The output's size, times that of each label that is summed over.
double einsum_macs(const Graph& graph, const Node& node) {
  if (node.inputs.size() < 2) return 0;
  std::string equation = node.attributes.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  std::map<char, int64_t> summed;
  size_t start = 0;
  for (const auto& [name, type, shape] : graph.specs(node.inputs)) {
    const std::string term = left.substr(std::min(start, left.size()), left.find(',', start) - start);
    start += term.size() + 1;
    for (size_t i = 0; i < term.size(); ++i) {
      const size_t axis = i < term.find('.') ? i : shape.size() - (term.size() - i);
      const bool kept = arrow != std::string::npos ? equation.find(term[i], arrow) != std::string::npos
                                                   : std::ranges::count(left, term[i]) == 1;
      if (term[i] != '.' && !kept && axis < shape.size()) summed[term[i]] = std::max(summed[term[i]], shape[axis]);
    }
  }
  double macs = Sizes{graph, node}.outputs();
  for (const auto& [label, size] : summed) macs *= static_cast<double>(size);
  return macs;
}

double conv_transpose_macs(const Graph& graph, const Node& node) {
  const Sizes sizes{graph, node};
  return sizes.count(0) * sizes.rows(1, 0);
}

// Every step of every sequence is multiplied by all the input weights and all the recurrent ones.
double recurrent_macs(const Graph& graph, const Node& node) {
  const Sizes sizes{graph, node};
  return sizes.rows(0) * (sizes.count(1) + sizes.count(2));
}

// Four taps, as for bilinear sampling.
double grid_sample_macs(const Graph& graph, const Node& node) { return 4 * Sizes{graph, node}.outputs(); }

// The state is multiplied by a key and by a query, and updated.
double delta_rule_macs(const Graph& graph, const Node& node) {
  const Sizes sizes{graph, node};
  return 3 * sizes.rows(0) * sizes.count(5);
}

double cached_attention_macs(const Sizes& sizes, size_t past) {
  const double keys = sizes.size(1, -2) + (sizes.node.input(past) ? sizes.size(past, -2) : 0);
  return (sizes.count(0) + sizes.outputs()) * keys;
}

double attention_macs(const Graph& graph, const Node& node) { return cached_attention_macs({graph, node}, 4); }

}  // namespace hexane
