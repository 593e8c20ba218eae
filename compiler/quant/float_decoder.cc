#include "compiler/quant/float_decoder.h"

#include <numeric>

#include "compiler/interpreter/observe.h"
#include "runtime/base/arrays.h"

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
  if (matrix) weights.emplace(node.inputs[node.op == Op::kGather ? 0 : 1], std::move(*matrix));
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

// A token with outliers counts for only a few others, or it would hide them all. ONNX Runtime multiplies, since it has
// code for the widest vectors of the machine.
Covariance products_of(ValueId input, std::span<const LiveValues> texts) {
  constexpr size_t kLargestBlock = 4096;
  const float longest = 8 * usual_length(input, texts);
  const Shape shape = texts.front().at(input).shape();
  const int64_t columns = shape[2];
  Graph graph;
  const ValueId rows = graph.add_value({{"rows", DataType::kFloat32, {shape[1], columns}}});
  Node gemm{"square", Op::kOpaque, {rows, rows}, {}, {{"transA", int64_t{1}}}};
  gemm.onnx = std::make_shared<OnnxDetails>(OnnxDetails{"Gemm"});
  const ValueId square = graph.add_node(gemm, "square", Shape{columns, columns});
  const Runner runner(graph, graph.nodes, {rows}, {square});

  Covariance products(1, columns, wire::ceil_div(columns, wire::ceil_div(columns, kLargestBlock)));
  for (const LiveValues& live : texts) {
    Tensor capped = live.at(input).reshaped({shape[1], columns});
    for (int64_t row = 0; const float length : row_lengths(capped)) {
      const float weight = length > longest ? longest / length : 1;
      for (float& value : capped.values<float>().subspan(row++ * columns, columns)) value *= weight;
    }
    runner.run(std::array{ort::View(capped)},
               [&](std::span<const ort::View> sums) { products.add_products(sums[0].values<float>(), shape[1]); });
  }
  products.factorise();
  return products;
}

}  // namespace hexane
