#include "compiler/models/transformer.h"

#include <cmath>

#include "compiler/ir/builder.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

using Part = LazyWeights::Part;
using Activation = TransformerConfig::Activation;

// The weights of a projection, with any bias; or the gains of a norm.
struct Parameters {
  Part weights;
  std::optional<Part> bias = {};

  Parameters take(const std::vector<int64_t>& rows) const {
    return {take_rows(weights, rows), bias ? std::optional(take_rows(*bias, rows)) : std::nullopt};
  }
  Parameters slice(int64_t first, int64_t count) const { return take(axes_between(first, first + count)); }

  // The same rows of each head of this size.
  Parameters take_of_heads(const std::vector<int64_t>& rows, int64_t size) const {
    std::vector<int64_t> all;
    for (int64_t head = 0; head < weights.rows; head += size)
      std::ranges::transform(rows, std::back_inserter(all), [&](int64_t row) { return head + row; });
    return take(all);
  }

  // The factors repeat, for as many rows as there are.
  Parameters times(const std::vector<float>& factors) const {
    std::vector<float> all(weights.rows);
    for (size_t i = 0; i < all.size(); ++i) all[i] = factors[i % factors.size()];
    return {scale_rows(weights, all), bias ? std::optional(scale_rows(*bias, all)) : std::nullopt};
  }
  Parameters times(double factor) const { return times(std::vector{static_cast<float>(factor)}); }
};

// Partial RoPE becomes RoPE of the whole head, whose further frequencies are zero. This is the order of a head's
// elements for that. Queries and keys both take it, so their products stay the same.
std::vector<int64_t> whole_head_order(int64_t head_dim, int64_t pairs) {
  const int64_t middle = pairs + head_dim / 2;
  return concatenated(concatenated(axes_between(0, pairs), axes_between(2 * pairs, middle)),
                      concatenated(axes_between(pairs, 2 * pairs), axes_between(middle, head_dim)));
}

// Nodes and their outputs have the names that `transformers` gives its modules, or Llama's.
//
// Multipliers take no node. The residual stream is kept divided by the embedding's, which no norm of it can tell once
// its epsilon is scaled alike, and so a head stays tied to the embedding. The others go into weights.
class TransformerBuilder {
 public:
  TransformerBuilder(const Checkpoint& checkpoint, int64_t context)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        modules_(config_.family->modules),
        context_(context),
        term_scale_(config_.residual_multiplier / config_.embedding_multiplier) {}

  Graph build() && {
    graph_.inputs = {graph_.add_value({{"tokens", DataType::kInt32, {1, 1}}})};
    const ValueId table = weights("model.embed_tokens.weight", {config_.hidden_size});
    ValueId stream = add("model.embed_tokens", Op::kGather, {table, graph_.inputs[0]});
    for (size_t number = 0; number < config_.layers.size(); ++number) {
      layer_ = formatted("model.layers.{}.", number);
      const ValueId mixed = mix(config_.layers[number], stream_norm(layer_ + modules_.mixer_norm.name, stream));
      stream = add(layer_ + "attended", Op::kAdd, {stream, mixed});
      const ValueId fed = feed_forward(stream_norm(layer_ + modules_.mlp_norm.name, stream));
      stream = add(layer_ + "output", Op::kAdd, {stream, fed});
    }
    const ValueId last = stream_norm(modules_.final_norm.name, stream, 1 / config_.logits_scaling);
    const ValueId head =
        checkpoint_.tensors.contains("lm_head.weight") ? weights("lm_head.weight", {config_.hidden_size}) : table;
    graph_.outputs = {graph_.add_node({"lm_head", Op::kLinear, {last, head, zeros(config_.vocab_size)}}, "logits")};
    return std::move(graph_);
  }

 private:
  ValueId mix(const LayerConfig& layer, ValueId input) {
    if (layer.mixer == Mixer::kShortConv) return short_conv(layer_ + "conv.", input);
    if (layer.mixer == Mixer::kGatedDelta) return gated_delta(layer_ + "linear_attn.", input);
    return attention(layer_ + "self_attn.", layer, input);
  }

  // The projections to queries, keys and values, and to any gate.
  std::vector<Parameters> attention_inputs(const std::string& prefix) const {
    const int64_t size = config_.head_dim, queries = config_.heads * size, keys = config_.kv_heads * size;
    if (modules_.qkv) {
      const Parameters all = parameters(layer_ + modules_.qkv.name);
      return {all.slice(0, queries), all.slice(queries, keys), all.slice(queries + keys, keys)};
    }
    std::vector inputs{parameters(prefix + "q_proj"), parameters(prefix + "k_proj"), parameters(prefix + "v_proj")};
    if (config_.family->gated_attention) {
      inputs.push_back(inputs[0].take_of_heads(axes_between(size, 2 * size), 2 * size));
      inputs[0] = inputs[0].take_of_heads(axes_between(0, size), 2 * size);
    }
    return inputs;
  }

  ValueId attention(const std::string& prefix, const LayerConfig& layer, ValueId input) {
    const int64_t size = config_.head_dim, pairs = std::ssize(layer.rope.inv_freq);
    const std::vector<int64_t> order = whole_head_order(size, pairs);
    // The queries take the keys' share of RoPE's factor too.
    const std::vector factors = map_to_vector(order, [&](int64_t element) {
      return element < 2 * pairs ? static_cast<float>(std::pow(layer.rope.attention_factor, 2)) : 1.0F;
    });
    std::vector inputs = attention_inputs(prefix);
    for (Parameters& part : std::span(inputs).first(2)) part = part.take_of_heads(order, size);
    if (!modules_.q_norm) inputs[0] = inputs[0].times(factors);

    std::vector parts = projections(prefix, "qkv", input, inputs);
    const auto prepare = [&](const char* kind, ValueId& heads, const Module& norm, const std::vector<float>& scales) {
      if (norm) heads = head_norm(prefix + kind, heads, gains(layer_ + norm.name).take(order).times(scales));
      if (pairs > 0) heads = rope(prefix + kind + "rope", heads, layer.rope);
    };
    prepare("q_", parts[0], modules_.q_norm, factors);
    prepare("k_", parts[1], modules_.k_norm, {1});

    Attributes attributes;
    if (config_.attention_multiplier != 0) attributes["scale"] = static_cast<float>(config_.attention_multiplier);
    if (layer.window > 0 && layer.window < context_) attributes["window"] = layer.window;
    const ValueId cache = state(prefix + "kv_cache", {2, config_.kv_heads, context_, size});
    ValueId heads = add(prefix + "attention", Op::kCachedAttention, {parts[0], parts[1], parts[2], cache}, attributes);
    if (parts.size() > 3)
      heads = add(prefix + "gated", Op::kMul, {add(prefix + "sigmoid", Op::kSigmoid, {parts[3]}), heads});
    return term(prefix, "o", heads, layer_ + modules_.attention_output.name, modules_.mixer_post_norm);
  }

  ValueId rope(const std::string& name, ValueId heads, const Rope& rope) {
    if (rope.long_inv_freq.empty() || context_ <= rope.short_context)
      return add(name, Op::kRope, {heads, frequencies(rope.inv_freq)});
    return add(name, Op::kRope, {heads, frequencies(rope.inv_freq), frequencies(rope.long_inv_freq)},
               {{"short_context", rope.short_context}});
  }

  // Layers share their constants, and so an engine's tables.
  ValueId frequencies(std::vector<float> inv_freq) {
    inv_freq.resize(config_.head_dim / 2);
    const auto [entry, is_new] = frequencies_.try_emplace(inv_freq);
    if (is_new)
      entry->second =
          graph_.add_constant("inv_freq", make_tensor(DataType::kFloat32, {config_.head_dim / 2}, inv_freq));
    return entry->second;
  }

  // LFM2's: C * conv(B * x).
  ValueId short_conv(const std::string& prefix, ValueId input) {
    const int64_t size = config_.hidden_size;
    const Parameters all = parameters(prefix + "in_proj");
    const std::vector bcx =
        projections(prefix, "in", input, {all.slice(0, size), all.slice(size, size), all.slice(2 * size, size)});
    const ValueId convolved = causal_conv(prefix + "conv", add(prefix + "product", Op::kMul, {bcx[0], bcx[2]}));
    const ValueId gated = add(prefix + "gated", Op::kMul, {bcx[1], convolved});
    return term(prefix, "out", gated, prefix + "out_proj", modules_.mixer_post_norm);
  }

  // Qwen3.5's. The few rows that set its rates are a matrix of their own, so that they can keep more bits.
  ValueId gated_delta(const std::string& prefix, ValueId input) {
    const DeltaConfig& delta = config_.delta;
    const auto project = [&](const char* stem, const char* first, const char* second) {
      return projections(prefix, stem, input, {parameters(prefix + first), parameters(prefix + second)});
    };
    const std::vector qkv_z = project("qkvz", "in_proj_qkv", "in_proj_z");
    const std::vector b_a = project("ba", "in_proj_b", "in_proj_a");
    const ValueId qkv = silu(prefix + "conv_", causal_conv(prefix + "conv1d", qkv_z[0]));
    const ValueId heads = add(prefix + "delta_rule", Op::kGatedDeltaRule,
                              {qkv, b_a[0], b_a[1], weights(prefix + "A_log", {}), weights(prefix + "dt_bias", {}),
                               state(prefix + "state", {delta.value_heads, delta.key_dim, delta.value_dim})});
    const ValueId normalised = head_norm(prefix, heads, parameters(prefix + "norm"));
    const ValueId gated = add(prefix + "gated", Op::kMul, {silu(prefix, qkv_z[1]), normalised});
    return term(prefix, "out", gated, prefix + "out_proj", modules_.mixer_post_norm);
  }

  ValueId causal_conv(const std::string& name, ValueId input) {
    const int64_t channels = graph_.values[input].shape.back();
    const ValueId taps = weights(name + ".weight", {1, config_.conv_taps});
    const ValueId bias = checkpoint_.tensors.contains(name + ".bias") ? weights(name + ".bias", {}) : zeros(channels);
    return add(name, Op::kCausalConv, {input, taps, bias, state(name + ".state", {config_.conv_taps - 1, channels})});
  }

  // SwiGLU or GeGLU.
  ValueId feed_forward(ValueId input) {
    const std::string prefix = layer_ + "mlp.";
    const int64_t size = config_.intermediate_size;
    const Parameters up = parameters(layer_ + modules_.up.name);
    const std::vector gate_up = projections(prefix, "gate_up", input,
                                            modules_.gate ? std::vector{parameters(layer_ + modules_.gate.name), up}
                                                          : std::vector{up.slice(0, size), up.slice(size, size)});
    const ValueId gate = config_.activation == Activation::kSilu
                             ? silu(prefix, gate_up[0])
                             : add(prefix + "gelu", Op::kGelu, {gate_up[0]}, {{"approximate", "tanh"}});
    const ValueId gated = add(prefix + "gated", Op::kMul, {gate, gate_up[1]});
    return term(prefix, "down", gated, layer_ + modules_.down.name, modules_.mlp_post_norm);
  }

  ValueId silu(const std::string& prefix, ValueId input) {
    return add(prefix + "silu", Op::kMul, {input, add(prefix + "sigmoid", Op::kSigmoid, {input})});
  }

  // The last projection of a branch, and any norm after it: what is added to the residual stream.
  ValueId term(const std::string& prefix, const std::string& stem, ValueId input, const std::string& module,
               const Module& post_norm) {
    if (!post_norm) return projections(prefix, stem, input, {parameters(module).times(term_scale_)})[0];
    const ValueId product = projections(prefix, stem, input, {parameters(module)})[0];
    const std::string name = layer_ + post_norm.name;
    return norm(name, product, gains(name).times(term_scale_), config_.rms_norm_eps);
  }

  ValueId stream_norm(const std::string& name, ValueId stream, double factor = 1) {
    return norm(name, stream, gains(name).times(factor),
                config_.rms_norm_eps / std::pow(config_.embedding_multiplier, 2));
  }

  ValueId head_norm(const std::string& prefix, ValueId row, const Parameters& gains) {
    const Shape shape = graph_.values[row].shape;
    const ValueId heads = reshape(prefix + "heads", row, {1, 1, shape.back() / gains.weights.rows, gains.weights.rows});
    return reshape(prefix + "row", norm(prefix + "norm", heads, gains, config_.rms_norm_eps), shape);
  }

  ValueId norm(const std::string& name, ValueId input, const Parameters& gains, double epsilon) {
    return add(name, Op::kRMSNormalization, {input, stacked(name + ".weight", {gains.weights}, {})},
               {{"epsilon", static_cast<float>(epsilon)}});
  }

  Parameters parameters(const std::string& module) const {
    const auto bias = checkpoint_.tensors.find(module + ".bias");
    return {checkpoint_.tensors.at(module + ".weight"),
            bias != checkpoint_.tensors.end() ? std::optional(bias->second) : std::nullopt};
  }

  Parameters gains(const std::string& norm) const {
    if (!config_.family->gains_less_one) return parameters(norm);
    return {map_weights(parameters(norm).weights, [](float weight) { return weight + 1; })};
  }

  // The projections of one input are a single Linear, whose output is split.
  std::vector<ValueId> projections(const std::string& prefix, const std::string& stem, ValueId input,
                                   const std::vector<Parameters>& modules) {
    const Shape sizes = map_to_vector(modules, [](const Parameters& module) { return module.weights.rows; });
    const std::vector biases = map_to_vector(modules, [](const Parameters& module) {
      return module.bias.value_or(filled_vector("zeros", module.weights.rows, 0));
    });
    const bool has_bias =
        std::ranges::any_of(modules, [](const Parameters& module) { return module.bias.has_value(); });
    const std::string name = prefix + stem + "_proj";
    const ValueId matrix =
        stacked(name + ".weight", map_to_vector(modules, &Parameters::weights), {graph_.values[input].shape.back()});
    const ValueId bias = has_bias ? stacked(name + ".bias", biases, {}) : zeros(graph_.values[matrix].shape[0]);
    const ValueId product = add(name, Op::kLinear, {input, matrix, bias});
    if (modules.size() == 1) return {product};

    const ValueId lengths = graph_.add_constant("sizes", make_tensor(DataType::kInt64, {std::ssize(sizes)}, sizes));
    std::vector<ValueId> parts;
    for (const int64_t size : sizes)
      parts.push_back(
          graph_.add_value({{formatted("{}{}.{}", prefix, stem, parts.size()), DataType::kFloat32, {1, 1, size}}}));
    graph_.nodes.push_back({prefix + stem, Op::kSplit, {product, lengths}, parts, {{"axis", int64_t{-1}}}});
    return parts;
  }

  ValueId state(const std::string& name, const Shape& shape) {
    Value value{{name, DataType::kFloat32, shape}};
    value.is_state = true;
    return graph_.add_value(std::move(value));
  }

  ValueId add(const std::string& name, Op op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return graph_.add_node({name, op, std::move(inputs), {}, std::move(attributes)}, name);
  }

  ValueId reshape(const std::string& name, ValueId input, const Shape& to) {
    return graph_.add_node({name, Op::kReshape, {input}}, name, to);
  }

  // `row` is the shape of one row: empty for a vector.
  ValueId weights(const std::string& name, const Shape& row) {
    return stacked(name, {checkpoint_.tensors.at(name)}, row);
  }

  ValueId stacked(const std::string& name, std::vector<LazyWeights::Part> parts, const Shape& row) {
    Value value{{name, DataType::kFloat32, {0}}};
    for (const LazyWeights::Part& part : parts) value.shape[0] += part.rows;
    value.shape.insert(value.shape.end(), row.begin(), row.end());
    value.weights = std::make_shared<LazyWeights>(LazyWeights{std::move(parts)});
    return graph_.add_value(std::move(value));
  }

  ValueId zeros(int64_t count) {
    if (!zeros_.contains(count)) zeros_[count] = graph_.add_constant("zeros", Tensor(DataType::kFloat32, {count}));
    return zeros_[count];
  }

  const Checkpoint& checkpoint_;
  const TransformerConfig& config_;
  const Modules& modules_;
  const int64_t context_;
  const double term_scale_;
  Graph graph_;
  std::string layer_;  // what the names in the current one start with
  std::map<std::vector<float>, ValueId> frequencies_;
  std::map<int64_t, ValueId> zeros_;
};

}  // namespace

Graph transformer_graph(const Checkpoint& checkpoint, int64_t context) {
  if (const int64_t most = checkpoint.config.scales_queries_from; most > 0 && context > most) {
    fail(
        "the model scales its queries beyond {0} tokens (llama_4_scaling_beta), which Hexane does not; use a "
        "--max-seq-len of at most {0}",
        most);
  }
  return TransformerBuilder(checkpoint, context).build();
}

Graph with_tokens(Graph graph, int64_t tokens) {
  for (const ValueId id : graph.inputs) graph.values[id].shape.at(1) = tokens;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) graph.values[id].shape.at(1) = tokens;
  }
  return graph;
}

}  // namespace hexane
