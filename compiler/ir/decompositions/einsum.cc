// Decomposes an Einsum of one or two operands into transposes, sums and a batched MatMul.
#include "compiler/ir/rules.h"

namespace hexane {
namespace {

// A value, with a letter for each axis. Digits stand for an ellipsis, counting down to its last axis.
struct Term {
  ValueId value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
};

std::string without_ellipsis(std::string labels, size_t rank) {
  const std::string digits = "76543210";
  const size_t dots = labels.find("...");
  if (dots == std::string::npos || rank + 3 < labels.size()) return labels;
  return labels.replace(dots, 3, digits.substr(digits.size() - (rank + 3 - labels.size())));
}

std::string filtered(std::string labels, auto test) {
  std::erase_if(labels, [&](char label) { return !test(label); });
  return labels;
}

Shape sizes(const Term& term, const std::string& labels, const Builder& build) {
  return map_to_vector(labels, [&](char label) { return build.shape(term.value)[term.labels.find(label)]; });
}

// Sums over the axes that are not wanted, and orders the rest.
ValueId arrange(const Term& term, const std::string& wanted, Builder& build) {
  Shape order;
  Shape summed;
  for (const char label : wanted) order.push_back(static_cast<int64_t>(term.labels.find(label)));
  for (const int64_t axis : axes_between(0, term.labels.size())) {
    if (std::ranges::count(order, axis) == 0) summed.push_back(axis);
  }
  order.insert(order.end(), summed.begin(), summed.end());
  return build.transpose(build.reduce(Op::kReduceSum, term.value, summed), order);
}

}  // namespace

Replacement decompose_einsum(const Node& node, Builder& build) {
  std::string equation = node.attributes.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  if (node.inputs.size() > 2) return {};
  std::vector<Term> terms;
  for (const ValueId id : node.inputs) {
    const std::string written = terms.empty() ? left.substr(0, left.find(',')) : left.substr(left.find(',') + 1);
    const Term& term = terms.emplace_back(Term{id, without_ellipsis(written, build.shape(id).size())});
    const auto repeats = [&](char label) { return std::ranges::count(term.labels, label) > 1; };
    if (term.labels.size() != build.shape(id).size() || std::ranges::any_of(term.labels, repeats)) return {};
  }
  std::string implied =
      filtered(left, [&](char label) { return label >= 'A' && std::ranges::count(left, label) == 1; });
  std::ranges::sort(implied);
  const Shape shape = build.shape(node.outputs[0]);
  const Term result{
      node.outputs[0],
      without_ellipsis(arrow != std::string::npos ? equation.substr(arrow + 2) : "..." + implied, shape.size())};
  if (result.labels.size() != shape.size()) return {};
  if (terms.size() == 1) return {build.reshape(arrange(terms[0], result.labels, build), shape)};

  if (build.graph().values[terms[0].value].constant) std::swap(terms[0], terms[1]);
  const Term& a = terms[0];
  const Term& b = terms[1];
  const std::string batch = filtered(result.labels, [&](char label) { return a.has(label) && b.has(label); });
  const std::string rows = filtered(result.labels, [&](char label) { return !b.has(label); });
  const std::string columns = filtered(result.labels, [&](char label) { return !a.has(label); });
  const std::string inner = filtered(a.labels, [&](char label) { return b.has(label) && !result.has(label); });
  const bool sums_constant =
      build.graph().values[b.value].constant && (batch + inner + columns).size() != b.labels.size();
  if (sums_constant || sizes(a, inner, build) != sizes(b, inner, build) || batch.size() + 2 > kMaxRank) return {};

  const auto as_matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    Shape matrices = sizes(term, batch, build);
    matrices.insert(matrices.end(),
                    {element_count(sizes(term, down, build)), element_count(sizes(term, across, build))});
    return build.reshape(arrange(term, batch + down + across, build), matrices);
  };
  const ValueId first = as_matrices(a, rows, inner);
  const ValueId product = build.matmul(first, as_matrices(b, inner, columns));
  const std::string labels = batch + rows + columns;
  return {arrange({build.reshape(product, sizes(result, labels, build)), labels}, result.labels, build)};
}

}  // namespace hexane
