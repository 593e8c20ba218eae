#include "compiler/quant/float_decoder.h"

#include <numeric>

#include "compiler/graph/arrays.h"
#include "compiler/quant/observe.h"

namespace hexane {
namespace {

std::vector<float> row_lengths(const Tensor& tensor) {
  std::vector<float> lengths;
  const size_t columns = tensor.shape().back();
  for (std::span rest = tensor.values<float>(); !rest.empty(); rest = rest.subspan(columns))
    lengths.push_back(std::sqrt(std::transform_reduce(rest.begin(), rest.begin() + columns, rest.begin(), 0.0F)));
  return lengths;
}

}  // namespace

std::vector<LiveValues> start_texts(const Decoder& decoder, const Passages& passages) {
  std::vector<LiveValues> texts;
  for (const std::vector<int32_t>& tokens : passages)
    texts.push_back({{decoder.graph().inputs[0], make_tensor(DataType::kInt32, {1, decoder.tokens()}, tokens)}});
  return texts;
}

void run_in_float(const Decoder& decoder, size_t position, std::span<LiveValues> texts, std::optional<Tensor> matrix) {
  const Graph& graph = decoder.graph();
  const Node& node = graph.nodes[position];
  LiveValues weights;
  if (matrix) weights.emplace(node.inputs[node.type() == "Gather" ? 0 : 1], std::move(*matrix));
  std::vector<ValueId> inputs;
  for (const ValueId id : node.inputs) {
    if (!graph.values[id].constant) inputs.push_back(id);
    if (decoder.weights().contains(id) && !weights.contains(id)) weights.emplace(id, decoder.load(id));
  }

  const Runner runner(graph, {&node, 1}, inputs, node.outputs);
  for (LiveValues& live : texts) {
    std::vector<ort::View> views;
    views.reserve(inputs.size());
    for (const ValueId id : inputs) views.emplace_back((weights.contains(id) ? weights : live).at(id));
    runner.run(views, [&](std::span<const ort::View> results) {
      for (size_t i = 0; i < results.size(); ++i) live.insert_or_assign(node.outputs[i], results[i].copy());
    });
  }

  for (const ValueId id : inputs) {
    const auto reads = [&](const Node& later) { return std::ranges::count(later.inputs, id) > 0; };
    if (std::ranges::any_of(std::span(graph.nodes).subspan(position + 1), reads)) continue;
    for (LiveValues& live : texts) live.erase(id);
  }
}

float usual_length(ValueId id, std::span<const LiveValues> texts) {
  std::vector<float> lengths;
  for (const LiveValues& live : texts) std::ranges::copy(row_lengths(live.at(id)), std::back_inserter(lengths));
  std::erase_if(lengths, [](float length) { return std::isnan(length); });
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, middle);
  return lengths.empty() ? 0 : *middle;
}

// A token with outliers counts for only a few others, or it would hide them all.
Covariance products_of(ValueId input, std::span<const LiveValues> texts) {
  constexpr size_t kLargestBlock = 4096;
  const float longest = 8 * usual_length(input, texts);
  const size_t columns = texts.front().at(input).shape().back();
  Covariance products(1, columns, wire::ceil_div(columns, wire::ceil_div(columns, kLargestBlock)),
                      Covariance::About::kZero);
  for (const LiveValues& live : texts) {
    const std::vector<float> lengths = row_lengths(live.at(input));
    const std::span rows = live.at(input).values<float>();
    std::vector<float> by_column(rows.size());
    for (size_t row = 0; row < lengths.size(); ++row) {
      const float weight = lengths[row] > longest ? longest / lengths[row] : 1;
      for (size_t i = 0; i < columns; ++i) by_column[i * lengths.size() + row] = weight * rows[row * columns + i];
    }
    products.add(by_column, lengths.size());
  }
  products.factorise();
  return products;
}

}  // namespace hexane
