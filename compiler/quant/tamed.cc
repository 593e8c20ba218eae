#include "compiler/quant/tamed.h"

#include <numeric>

#include "runtime/base/arrays.h"

namespace hexane {
namespace {

using Floats = std::vector<float>;

// The largest magnitude of each channel.
Floats channel_peaks(ValueId id, std::span<const LiveValues> texts) {
  Floats peaks(texts.front().at(id).shape().back());
  for (const LiveValues& live : texts) {
    const std::span values = live.at(id).values<float>();
    for (size_t start = 0; start < values.size(); start += peaks.size()) {
      for (size_t i = 0; i < peaks.size(); ++i) peaks[i] = std::max(peaks[i], std::abs(values[start + i]));
    }
  }
  return peaks;
}

// Each becomes the largest of its group. A group that is all but silent is not magnified without end.
Floats grouped(Floats peaks, const std::function<size_t(size_t)>& group_of) {
  const float least = std::max(std::ranges::max(peaks) / 4096, 1e-20F);
  Floats largest(peaks.size(), least);
  for (size_t i = 0; i < peaks.size(); ++i) largest[group_of(i)] = std::max(largest[group_of(i)], peaks[i]);
  for (size_t i = 0; i < peaks.size(); ++i) peaks[i] = largest[group_of(i)];
  return peaks;
}

// A burst left whole coarsens the steps of the other units; scaled away, it coarsens those of the weights, which then
// take twice the room. So only large ones are scaled, and not all the way.
Floats burst_scales(ValueId id, std::span<const LiveValues> texts) {
  constexpr float kBalance = 128;
  constexpr float kHarmless = 512;
  Floats peaks = channel_peaks(id, texts);
  const float typical = usual_length(id, texts) / std::sqrt(static_cast<float>(peaks.size()));
  const float limit = std::max({std::sqrt(kBalance * std::ranges::max(peaks) * typical), kHarmless * typical, 1e-20F});
  for (float& peak : peaks) peak = std::max(peak / limit, 1.0F);
  return peaks;
}

// For each layer: the reach of its keys, the peaks of its values, and the scales of its units.
std::vector<Floats> measure_layers(const Checkpoint& checkpoint, const Passages& passages, const Progress& progress) {
  const Decoder decoder(checkpoint, std::ssize(passages.front()));
  const std::vector<Node>& nodes = decoder.graph().nodes;
  std::vector<LiveValues> live = start_texts(decoder, passages);
  std::vector<Floats> measures;
  for (size_t position = 0; position + 1 < nodes.size(); ++position) {
    progress("finding outliers", position + 1, nodes.size() - 1);
    const Node& node = nodes[position];
    if (node.op == Op::kAttention) {
      Floats& reach = measures.emplace_back(live.front().at(node.inputs[1]).shape().back());
      for_each_pair(node.inputs[1], live, checkpoint.config().head_size,
                    [&](size_t channel, float length) { reach[channel] = std::max(reach[channel], length); });
      measures.push_back(channel_peaks(node.inputs[2], live));
    }
    if (node.name.ends_with("down_proj")) measures.push_back(burst_scales(node.inputs[0], live));
    run_in_float(decoder, position, live);
  }
  return measures;
}

Floats inverses(Floats values) {
  for (float& value : values) value = 1 / value;
  return values;
}

// From the channels of the key heads to those of the query heads that read them.
Floats for_queries(const Floats& scales, const DecoderConfig& config) {
  Floats result;
  for (int64_t head = 0; head < config.heads; ++head) {
    const auto first = scales.begin() + head / (config.heads / config.kv_heads) * config.head_size;
    result.insert(result.end(), first, first + config.head_size);
  }
  return result;
}

}  // namespace

TamedCheckpoint::TamedCheckpoint(const Checkpoint& source, const Passages& passages, const Memo& memo,
                                 const Progress& progress)
    : source_(source), config_(source.config()), stream_(config_.width), head_(config_.head_size) {
  rotate();
  const std::vector<Floats> measures =
      memo.recall<float>("outliers", [&] { return measure_layers(*this, passages, progress); });
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    scale_attention(layer_prefix(layer) + "self_attn.", measures.at(3 * layer), measures.at(3 * layer + 1));
    scale_units(layer_prefix(layer) + "mlp.", measures.at(3 * layer + 2));
  }
  config_.scales_scores = false;
}

void TamedCheckpoint::rotate() {
  const auto read_through = [&](const std::string& norm, const std::vector<std::string>& readers) {
    for (const std::string& reader : readers)
      changes_[reader].inputs = {source_.floats(norm + ".weight", 0, 1), &stream_};
  };
  changes_["model.embed_tokens"].inputs.rotation = &stream_;
  read_through("model.norm", {"lm_head"});
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const std::string attention = layer_prefix(layer) + "self_attn.";
    const std::string mlp = layer_prefix(layer) + "mlp.";
    changes_[attention + "v_proj"] = {{}, {{}, &head_}, config_.kv_heads * config_.head_size};
    changes_[attention + "o_proj"] = {{{}, &head_}, {{}, &stream_}, config_.width};
    changes_[mlp + "down_proj"] = {{}, {{}, &stream_}, config_.width};
    read_through(layer_prefix(layer) + "input_layernorm",
                 {attention + "q_proj", attention + "k_proj", attention + "v_proj"});
    read_through(layer_prefix(layer) + "post_attention_layernorm", {mlp + "gate_proj", mlp + "up_proj"});
  }
}

// Both elements of a pair that RoPE turns must be scaled alike. Where heads have a norm, they share its gains.
void TamedCheckpoint::scale_attention(const std::string& prefix, Floats keys, const Floats& values) {
  const size_t size = config_.head_size;
  const bool has_norms = source_.has(prefix + "k_norm.weight") || source_.has(prefix + "q_norm.weight");
  keys = grouped(keys, [&](size_t i) { return (has_norms ? 0 : i / size * size) + i % (size / 2); });
  Floats queries = for_queries(keys, config_);
  for (float& scale : queries) scale /= std::sqrt(static_cast<float>(size));
  const auto scale_outputs = [&](const std::string& name, Floats scales) {
    const bool has_norm = source_.has(name + "norm.weight");
    if (has_norm) scales.resize(size);
    Change& change = changes_[name + (has_norm ? "norm" : "proj")];
    change.rows = has_norm ? 0 : std::ssize(scales);
    change.outputs.scales = std::move(scales);
  };
  scale_outputs(prefix + "k_", inverses(keys));
  scale_outputs(prefix + "q_", queries);

  const Floats heads = grouped(values, [&](size_t i) { return i / size; });
  changes_[prefix + "v_proj"].outputs.scales = inverses(heads);
  changes_[prefix + "o_proj"].inputs.scales = for_queries(heads, config_);
}

void TamedCheckpoint::scale_units(const std::string& prefix, const Floats& units) {
  changes_[prefix + "up_proj"].outputs.scales = inverses(units);
  changes_[prefix + "up_proj"].rows = config_.hidden;
  changes_[prefix + "down_proj"].inputs.scales = units;
}

bool TamedCheckpoint::is_uneven(const std::string& name) const {
  return name.ends_with("down_proj") && std::ranges::max(changes_.at(name).inputs.scales) > 1.5F;
}

void TamedCheckpoint::Side::apply(std::span<float> values) const {
  for (size_t start = 0; start < values.size() && !scales.empty(); start += scales.size())
    std::ranges::transform(values.subspan(start), scales, &values[start], std::multiplies());
  if (rotation != nullptr) rotation->apply(values);
}

Floats TamedCheckpoint::floats(const std::string& name, int64_t first_row, int64_t rows) const {
  if (name == "model.norm.weight" || name.ends_with("layernorm.weight")) return Floats(config_.width, 1);
  const std::string stored = source_.has(name) ? name : "model.embed_tokens.weight";
  const auto found = changes_.find(name.substr(0, name.rfind('.')));
  if (found == changes_.end()) return source_.floats(stored, first_row, rows);

  const Change& change = found->second;
  const bool is_vector = name.ends_with(".bias") || name.ends_with("norm.weight");
  if (is_vector || change.rows == 0) {
    Floats values = source_.floats(stored, first_row, rows);
    (is_vector ? change.outputs : change.inputs).apply(values);
    return values;
  }
  Floats values = source_.floats(stored, 0, change.rows);
  change.inputs.apply(values);
  const int64_t columns = std::ssize(values) / change.rows;
  Tensor by_column = transposed(make_tensor(DataType::kFloat32, {change.rows, columns}, values));
  change.outputs.apply(by_column.values<float>());
  const Tensor matrix = transposed(by_column);
  const std::span wanted = matrix.values<float>().subspan(first_row * columns, rows * columns);
  return {wanted.begin(), wanted.end()};
}

}  // namespace hexane
