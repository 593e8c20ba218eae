#include "compiler/models/transformer.h"

#include "runtime/base/arrays.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

// Nodes and their outputs have the names that `transformers` gives its modules.
class TransformerBuilder {
 public:
  TransformerBuilder(const Checkpoint& checkpoint, int64_t context)
      : checkpoint_(checkpoint), config_(checkpoint.config), context_(context) {}

  Graph build() && {
    graph_.inputs = {graph_.add_value({{"tokens", DataType::kInt32, {1, 1}}})};
    inv_freq_ =
        graph_.add_constant("inv_freq", make_tensor(DataType::kFloat32, {config_.head_dim / 2}, config_.inv_freq));
    const ValueId table = weights("model.embed_tokens.weight", {config_.hidden_size});
    ValueId stream = add("model.embed_tokens", Op::kGather, {table, graph_.inputs[0]});
    for (int64_t layer = 0; layer < config_.layers; ++layer) {
      const std::string prefix = formatted("model.layers.{}.", layer);
      const ValueId attended = attention(prefix + "self_attn.", norm(prefix + "input_layernorm", stream));
      stream = add(prefix + "attended", Op::kAdd, {stream, attended});
      const ValueId fed = feed_forward(prefix + "mlp.", norm(prefix + "post_attention_layernorm", stream));
      stream = add(prefix + "output", Op::kAdd, {stream, fed});
    }
    const ValueId last = norm("model.norm", stream);
    const ValueId head =
        checkpoint_.tensors.contains("lm_head.weight") ? weights("lm_head.weight", {config_.hidden_size}) : table;
    graph_.outputs = {graph_.add_node({"lm_head", Op::kLinear, {last, head, zeros(config_.vocab_size)}}, "logits")};
    return std::move(graph_);
  }

 private:
  ValueId attention(const std::string& prefix, ValueId input) {
    const std::vector qkv = projections(prefix, "qkv", input, {"q_proj", "k_proj", "v_proj"});
    const ValueId queries = rope(prefix + "q_", qkv[0]);
    const ValueId keys = rope(prefix + "k_", qkv[1]);
    Value cache{{prefix + "kv_cache", DataType::kFloat32, {2, config_.kv_heads, context_, config_.head_dim}}};
    cache.is_state = true;
    const ValueId heads =
        add(prefix + "attention", Op::kCachedAttention, {queries, keys, qkv[2], graph_.add_value(std::move(cache))});
    return projections(prefix, "o", heads, {"o_proj"})[0];
  }

  ValueId rope(const std::string& prefix, ValueId heads) {
    if (config_.family->qk_norm) {
      const Shape shape = graph_.values[heads].shape;
      heads = reshape(prefix + "heads", heads, {1, 1, shape.back() / config_.head_dim, config_.head_dim});
      heads = reshape(prefix + "row", norm(prefix + "norm", heads), shape);
    }
    return add(prefix + "rope", Op::kRope, {heads, inv_freq_});
  }

  // SwiGLU.
  ValueId feed_forward(const std::string& prefix, ValueId input) {
    const std::vector gate_up = projections(prefix, "gate_up", input, {"gate_proj", "up_proj"});
    const ValueId gate =
        add(prefix + "silu", Op::kMul, {gate_up[0], add(prefix + "sigmoid", Op::kSigmoid, {gate_up[0]})});
    return projections(prefix, "down", add(prefix + "gated", Op::kMul, {gate, gate_up[1]}), {"down_proj"})[0];
  }

  ValueId norm(const std::string& name, ValueId input) {
    return add(name, Op::kRMSNormalization, {input, weights(name + ".weight", {})},
               {{"epsilon", config_.rms_norm_eps}});
  }

  // The projections of one input are a single Linear, whose output is split.
  std::vector<ValueId> projections(const std::string& prefix, const std::string& stem, ValueId input,
                                   const std::vector<std::string>& modules) {
    std::vector<LazyWeights::Part> matrices;
    std::vector<LazyWeights::Part> biases;
    Shape sizes;
    bool has_bias = false;
    for (const std::string& module : modules) {
      sizes.push_back(matrices.emplace_back(checkpoint_.tensors.at(prefix + module + ".weight")).rows);
      const auto bias = checkpoint_.tensors.find(prefix + module + ".bias");
      has_bias |= bias != checkpoint_.tensors.end();
      biases.push_back(bias != checkpoint_.tensors.end() ? bias->second : filled_vector("zeros", sizes.back(), 0));
    }
    const std::string name = prefix + stem + "_proj";
    const ValueId matrix = stacked(name + ".weight", matrices, {graph_.values[input].shape.back()});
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
  const int64_t context_;
  Graph graph_;
  ValueId inv_freq_ = 0;
  std::map<int64_t, ValueId> zeros_;
};

}  // namespace

Graph transformer_graph(const Checkpoint& checkpoint, int64_t context) {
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
