#include "compiler/transforms/smooth.h"

#include "compiler/ir/unsupported.h"
#include "compiler/models/layers.h"
#include "compiler/models/transformer.h"

namespace hexane {
namespace {

using Floats = std::vector<float>;

// The largest magnitude of each channel.
Floats channel_peaks(ValueId id, std::span<const Values> samples) {
  Floats peaks(samples.front().at(id).shape().back());
  for (const Values& sample : samples) {
    const std::span values = sample.at(id).values<float>();
    for (size_t start = 0; start < values.size(); start += peaks.size()) {
      for (size_t i = 0; i < peaks.size(); ++i) peaks[i] = std::max(peaks[i], std::abs(values[start + i]));
    }
  }
  return peaks;
}

// Each peak becomes the largest of its group. A floor keeps a nearly silent group from being magnified without limit.
Floats group_peaks(Floats peaks, const std::function<size_t(size_t)>& group_of) {
  const float least = std::max(std::ranges::max(peaks) / 4096, 1e-20F);
  Floats largest(peaks.size(), least);
  for (size_t i = 0; i < peaks.size(); ++i) largest[group_of(i)] = std::max(largest[group_of(i)], peaks[i]);
  for (size_t i = 0; i < peaks.size(); ++i) peaks[i] = largest[group_of(i)];
  return peaks;
}

// The factor to divide each channel by. An outlier that is left whole coarsens the steps of the other channels, but
// scaling it away coarsens those of the weights, which then need twice the bits. So only large ones are scaled, partly.
Floats outlier_scales(ValueId id, std::span<const Values> samples) {
  constexpr float kBalance = 128;
  constexpr float kHarmless = 512;
  Floats peaks = channel_peaks(id, samples);
  const float typical = median(row_lengths(id, samples)) / std::sqrt(static_cast<float>(peaks.size()));
  const float limit = std::max({std::sqrt(kBalance * std::ranges::max(peaks) * typical), kHarmless * typical, 1e-20F});
  for (float& peak : peaks) peak = std::max(peak / limit, 1.0F);
  return peaks;
}

// Whether the node is the down projection of a gated feed-forward network: it alone reads gate * up.
bool is_down_projection(const Links& links, const Node& node) {
  return node.op == Op::kLinear && links.producer(node.inputs[0], Op::kMul) != nullptr &&
         links.sole_reader(node.inputs[0]) != nullptr;
}

// The measures, in the order of the nodes: for an attention, the lengths of its keys' RoPE pairs and the peaks of its
// values; for a down projection, the scales of its inputs.
std::vector<Floats> measure_outliers(const Graph& graph, const TokenSamples& samples) {
  const Links links(graph);
  std::vector<Floats> measures;
  const auto measure = [&](const Node& node, std::span<Values> live) {
    if (is_down_projection(links, node)) measures.push_back(outlier_scales(node.inputs[0], live));
    if (node.op != Op::kCachedAttention) return;
    Floats& lengths = measures.emplace_back(graph.values[node.inputs[1]].shape.back());
    for_each_rope_pair(node.inputs[1], live, AttentionLayer(graph, links, node).head_dim,
                       [&](size_t channel, float length) { lengths[channel] = std::max(lengths[channel], length); });
    measures.push_back(channel_peaks(node.inputs[2], live));
  };
  observe({&graph, 1}, samples, {.activity = "finding outliers", .before_node = measure});
  return measures;
}

Floats inverses(Floats values) {
  for (float& value : values) value = 1 / value;
  return values;
}

// Repeats the scales of each key head for the query heads that share it (GQA).
Floats for_query_heads(const Floats& scales, const AttentionLayer& layer) {
  Floats result;
  for (int64_t head = 0; head < layer.heads; ++head) {
    const auto first = scales.begin() + head / (layer.heads / layer.kv_heads) * layer.head_dim;
    result.insert(result.end(), first, first + layer.head_dim);
  }
  return result;
}

// Both elements of a pair that RoPE rotates must be scaled alike. Where heads have a norm, they share its gains.
void smooth_attention(EditedGraph& model, const Links& links, Node& node, Floats keys, const Floats& values) {
  const AttentionLayer layer(model.graph, links, node);
  const size_t size = layer.head_dim;
  const bool has_norms = layer.queries.norm != nullptr || layer.keys.norm != nullptr;
  keys = group_peaks(keys, [&](size_t i) { return (has_norms ? 0 : i / size * size) + i % (size / 2); });
  Floats queries = for_query_heads(keys, layer);
  const float given = node.attributes.real("scale", 0);
  for (float& scale : queries) scale = given != 0 ? scale * given : scale / std::sqrt(static_cast<float>(size));
  node.attributes["scale"] = 1.0F;

  const auto scale_outputs = [&](const Projection& projection, Floats scales) {
    const bool has_norm = projection.norm != nullptr;
    if (has_norm) scales.resize(size);
    model.edits[{has_norm ? projection.norm : projection.linear, has_norm ? 0 : projection.part}].outputs.scales =
        std::move(scales);
  };
  scale_outputs(layer.keys, inverses(keys));
  scale_outputs(layer.queries, queries);
  const Floats heads = group_peaks(values, [&](size_t i) { return i / size; });
  scale_outputs(layer.values, inverses(heads));
  // Rotation has listed the matrices that read the heads.
  for (auto& [place, edit] : model.edits) {
    if (place.first->inputs[0] == node.outputs[0]) edit.inputs.scales = for_query_heads(heads, layer);
  }
}

void smooth_units(EditedGraph& model, const Links& links, const Node& down, const Floats& scales) {
  const ValueId factor = links.producer(down.inputs[0])->inputs[1];
  const Projection up = projection_behind(model.graph, links, factor);
  if (!up.is_direct() || links.sole_reader(factor) == nullptr ||
      model.graph.values[down.inputs[1]].weights->parts.size() > 1)
    refuse("{} does not read a gate times a projection", down.description());
  model.edits[{up.linear, up.part}].outputs.scales = inverses(scales);
  model.edits[{&down, 0}].inputs.scales = scales;
}

}  // namespace

Smoothed smooth(EditedGraph model, const TokenSamples& samples, const Memo& memo) {
  const std::vector<Floats> measures = memo.recall<float>(
      "outliers", [&] { return measure_outliers(with_tokens(model.applied(), samples.length()), samples); });
  const Links links(model.graph);
  std::set<ValueId> outlier_matrices;
  for (size_t next = 0; Node& node : model.graph.nodes) {
    if (node.op == Op::kCachedAttention) {
      smooth_attention(model, links, node, measures.at(next), measures.at(next + 1));
      next += 2;
    } else if (is_down_projection(links, node)) {
      smooth_units(model, links, node, measures.at(next));
      if (std::ranges::max(measures[next++]) > 1.5F) outlier_matrices.insert(node.inputs[1]);
    }
  }
  return {model.applied(), std::move(outlier_matrices)};
}

}  // namespace hexane
