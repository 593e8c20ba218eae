#include "compiler/import/checkpoint/wanted.h"

#include <cmath>

#include "runtime/base/text.h"

namespace hexane {
namespace {

using Presence = StoredModel::Presence;
using Order = WantedTensor::Order;

// The two elements that RoPE rotates together are side by side, not half a head apart.
Order interleaved(int64_t head_dim) {
  return [head_dim](int64_t index) {
    const int64_t within_head = index % head_dim, half = head_dim / 2;
    return index - within_head + within_head % half * 2 + within_head / half;
  };
}

// From `first` on are heads of values, of this size. Those that share a head of keys are as far apart as can be, not
// side by side.
Order tiled(const DeltaConfig& delta, int64_t size, int64_t first = 0) {
  if (delta.value_heads == delta.key_heads) return {};
  return [=, sharing = delta.value_heads / delta.key_heads](int64_t index) {
    const int64_t head = (index - first) / size;
    return index < first ? index : index + (head % sharing * delta.key_heads + head / sharing - head) * size;
  };
}

class TensorLister {
 public:
  explicit TensorLister(const StoredModel& model) : model_(model) {}

  std::vector<WantedTensor> list() && {
    add({"model.embed_tokens.weight", "token_embd.weight", {config_.vocab_size, width_}});
    norm(modules_.final_norm, width_);
    add({"lm_head.weight", "output.weight", {config_.vocab_size, width_}, model_.head});
    for (size_t number = 0; const LayerConfig& layer : config_.layers) {
      layer_ = {formatted("model.layers.{}.", number), formatted("blk.{}.", number)};
      ++number;
      for (const Module& module :
           {modules_.mixer_norm, modules_.mixer_post_norm, modules_.mlp_norm, modules_.mlp_post_norm})
        norm(module, width_);
      if (layer.mixer == Mixer::kAttention) attention();
      if (layer.mixer == Mixer::kShortConv) short_conv();
      if (layer.mixer == Mixer::kGatedDelta) gated_delta();
      const int64_t units = config_.intermediate_size;
      projection(modules_.gate, {units, width_}, model_.mlp_biases);
      projection(modules_.up, {modules_.gate ? units : 2 * units, width_}, model_.mlp_biases);
      projection(modules_.down, {width_, units}, model_.mlp_biases);
    }
    return std::move(tensors_);
  }

 private:
  void attention() {
    const int64_t queries = config_.heads * config_.head_dim, keys = config_.kv_heads * config_.head_dim;
    const Presence biases = family_.qkv_bias ? Presence::kAlways : model_.attention_biases;
    if (modules_.qkv) {
      projection(modules_.qkv, {queries + 2 * keys, width_}, biases);
    } else {
      const Order order = family_.gguf_interleaves_heads ? interleaved(config_.head_dim) : Order();
      projection({"self_attn.q_proj", "attn_q"}, {queries * (family_.gated_attention ? 2 : 1), width_}, biases, order);
      projection({"self_attn.k_proj", "attn_k"}, {keys, width_}, biases, order);
      projection({"self_attn.v_proj", "attn_v"}, {keys, width_}, biases);
    }
    norm(modules_.q_norm, config_.head_dim);
    norm(modules_.k_norm, config_.head_dim);
    projection(modules_.attention_output, {width_, queries}, model_.attention_biases);
  }

  void short_conv() {
    projection({"conv.in_proj", "shortconv.in_proj"}, {3 * width_, width_}, model_.conv_biases);
    projection({"conv.conv", "shortconv.conv"}, {width_, 1, config_.conv_taps}, model_.conv_biases);
    projection({"conv.out_proj", "shortconv.out_proj"}, {width_, width_}, model_.conv_biases);
  }

  void gated_delta() {
    const DeltaConfig& delta = config_.delta;
    const auto part = [&](const std::string& name, const char* gguf_name, const Shape& shape, Order rows = {}) {
      return &add({"linear_attn." + name, gguf_name, shape, Presence::kAlways, std::move(rows)});
    };
    const int64_t channels = 2 * delta.keys() + delta.values();
    const Order of_channels = tiled(delta, delta.value_dim, 2 * delta.keys());
    const Order of_values = tiled(delta, delta.value_dim), of_heads = tiled(delta, 1);
    part("in_proj_qkv.weight", "attn_qkv.weight", {channels, width_}, of_channels);
    part("in_proj_z.weight", "attn_gate.weight", {delta.values(), width_}, of_values);
    part("in_proj_b.weight", "ssm_beta.weight", {delta.value_heads, width_}, of_heads);
    part("in_proj_a.weight", "ssm_alpha.weight", {delta.value_heads, width_}, of_heads);
    part("conv1d.weight", "ssm_conv1d.weight", {channels, 1, config_.conv_taps}, of_channels);
    part("dt_bias", "ssm_dt.bias", {delta.value_heads}, of_heads);
    part("A_log", "ssm_a", {delta.value_heads}, of_heads)->from_gguf = [](float a) {
      return std::log(std::max(-a, std::numeric_limits<float>::min()));
    };
    part("norm.weight", "ssm_norm.weight", {delta.value_dim});
    part("out_proj.weight", "ssm_out.weight", {width_, delta.values()})->gguf_column = of_values;
  }

  void projection(const Module& module, const Shape& shape, Presence bias, const Order& rows = {}) {
    if (!module) return;
    const auto in_gguf = [&](const char* kind) { return module.gguf_name.empty() ? "" : module.gguf_name + kind; };
    add({module.name + ".weight", in_gguf(".weight"), shape, Presence::kAlways, rows});
    add({module.name + ".bias", in_gguf(".bias"), {shape[0]}, bias, rows});
  }

  void norm(const Module& module, int64_t size) {
    if (!module) return;
    WantedTensor& gains = add({module.name + ".weight", module.gguf_name + ".weight", {size}});
    if (family_.gains_less_one) gains.from_gguf = [](float gain) { return gain - 1; };
  }

  WantedTensor& add(WantedTensor tensor) {
    tensor.name.insert(0, layer_.name);
    if (!tensor.gguf_name.empty()) tensor.gguf_name.insert(0, layer_.gguf_name);
    return tensors_.emplace_back(std::move(tensor));
  }

  const StoredModel& model_;
  const TransformerConfig& config_ = model_.config;
  const Family& family_ = *config_.family;
  const Modules& modules_ = family_.modules;
  const int64_t width_ = config_.hidden_size;
  Module layer_;  // what the names in the current one start with
  std::vector<WantedTensor> tensors_;
};

}  // namespace

std::vector<WantedTensor> wanted_tensors(const StoredModel& model) { return TensorLister(model).list(); }

}  // namespace hexane
