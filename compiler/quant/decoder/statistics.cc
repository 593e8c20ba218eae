#include "compiler/quant/decoder/statistics.h"

#include <Eigen/Core>

#include "compiler/models/transformer.h"
#include "compiler/quant/decoder/narrow_cache.h"
#include "compiler/quant/mixed_precision/noise.h"

namespace hexane {
namespace {

double narrow_cache_sqnr(const AttentionLayer& layer, std::span<const Values> samples) {
  Energy energy;
  for (const Values& sample : samples) {
    energy += energy_of(simulate_attention(layer, sample, true).values<float>(),
                        simulate_attention(layer, sample, false).values<float>());
  }
  return to_decibels(energy.ratio());
}

}  // namespace

DecoderStatistics::DecoderStatistics(const Graph& model, const TokenSamples& samples) {
  const Graph graph = with_tokens(model, samples.length());
  const Links links(graph);
  const auto measure = [&](const Node& node, std::span<const Values> live) {
    if (node.op == Op::kCachedAttention) {
      const std::string& cache = graph.values[node.inputs[3]].name;
      narrow_sqnr_[cache] = narrow_cache_sqnr(AttentionLayer(graph, links, node), live);
    }
    if (!links.is_output(node.outputs[0])) return;
    const int64_t width = graph.values[node.inputs[0]].shape.back();
    Eigen::MatrixXf tokens(width, std::ssize(live) * samples.length());
    for (float* next = tokens.data(); const Values& sample : live)
      next = std::ranges::copy(sample.at(node.inputs[0]).values<float>(), next).out;
    if (!tokens.allFinite()) tokens.setZero();
    const Eigen::VectorXf mean = tokens.rowwise().mean();
    const Eigen::VectorXf deviation = (tokens.colwise() - mean).rowwise().norm() / std::sqrt(tokens.cols());
    head_inputs_ = {{mean.begin(), mean.end()}, {deviation.begin(), deviation.end()}};
  };
  observe({&graph, 1}, samples, {.activity = "measuring", .before_node = measure});
}

void DecoderStatistics::choose_cache_bits(Graph& model) const {
  constexpr double kHarmlessSqnr = 30;
  for (const ValueId id : kv_caches(model)) {
    Value& cache = model.values[id];
    cache.encoding = {.scales = {}, .bits = narrow_sqnr_.at(cache.name) >= kHarmlessSqnr ? 8 : 16};
  }
}

void DecoderStatistics::add_coarse_head(Graph& model) const {
  std::shared_ptr<const LazyWeights>& weights = model.values[head_of(model).inputs[1]].weights;
  LazyWeights with_inputs = *weights;
  with_inputs.coarse_inputs = std::make_shared<ChannelStatistics>(head_inputs_);
  weights = std::make_shared<LazyWeights>(std::move(with_inputs));
}

const Node& head_of(const Graph& model) { return *std::ranges::find(model.nodes, model.outputs, &Node::outputs); }

void set_cache_bits(Graph& model, int bits) {
  for (const ValueId id : kv_caches(model)) model.values[id].encoding = {.scales = {}, .bits = bits};
}

}  // namespace hexane
