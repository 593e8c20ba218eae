#include "compiler/models/transformer.h"

#include "runtime/base/arrays.h"

namespace hexane {

Decoder::Decoder(const Checkpoint& checkpoint, int64_t tokens) : checkpoint_(checkpoint), tokens_(tokens) {
  const DecoderConfig& sizes = config();
  graph_.inputs = {graph_.add_value({{"tokens", DataType::kInt32, {1, tokens}}})};
  for (const bool sine : {false, true}) {
    Tensor table(DataType::kFloat32, {1, tokens, sizes.head_size / 2});
    for (size_t i = 0; float& value : table.values<float>()) {
      const size_t position = i / sizes.frequencies.size();
      const double angle = static_cast<double>(position) * sizes.frequencies[i++ % sizes.frequencies.size()];
      value = static_cast<float>(sine ? std::sin(angle) : std::cos(angle));
    }
    turns_.push_back(graph_.add_constant(sine ? "sines" : "cosines", std::move(table)));
  }

  const std::string table = "model.embed_tokens.weight";
  const ValueId rows = add_weights(table, {{table, sizes.vocabulary}}, {sizes.vocabulary, sizes.width});
  ValueId stream = add_op("model.embed_tokens", Op::kGather, {rows, graph_.inputs[0]});
  const auto add = [&](const std::string& name, ValueId term) { stream = add_op(name, Op::kAdd, {stream, term}); };
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    layer_starts_.push_back(graph_.nodes.size());
    const std::string prefix = layer_prefix(layer);
    add(prefix + "attended", attend(prefix + "self_attn.", norm(prefix + "input_layernorm", stream)));
    add(prefix + "output", feed_forward(prefix + "mlp.", norm(prefix + "post_attention_layernorm", stream)));
  }

  layer_starts_.push_back(graph_.nodes.size());
  const ValueId last = norm("model.norm", stream);
  graph_.outputs = {checkpoint.has("lm_head.weight")
                        ? project("lm_head", last, {{"lm_head", sizes.vocabulary}})
                        : add_op("lm_head", Op::kLinear, {last, rows, zeros(sizes.vocabulary)})};
  graph_.values[graph_.outputs[0]].name = "logits";
}

ValueId Decoder::attend(const std::string& prefix, ValueId input) {
  const DecoderConfig& sizes = config();
  const int64_t queries = sizes.heads * sizes.head_size;
  const int64_t keys = sizes.kv_heads * sizes.head_size;
  const ValueId all = project(prefix + "qkv_proj", input,
                              {{prefix + "q_proj", queries}, {prefix + "k_proj", keys}, {prefix + "v_proj", keys}});
  const std::vector<ValueId> parts = split(prefix + "qkv", all, {queries, keys, keys});
  Attributes settings{{"is_causal", int64_t{1}}, {"q_num_heads", sizes.heads}, {"kv_num_heads", sizes.kv_heads}};
  if (!sizes.scales_scores) settings["scale"] = 1.0F;
  const ValueId heads = add_op(prefix + "attention", Op::kAttention,
                               {turn(prefix + "q_", parts[0]), turn(prefix + "k_", parts[1]), parts[2]}, settings);
  return project(prefix + "o_proj", heads, {{prefix + "o_proj", sizes.width}});
}

ValueId Decoder::turn(const std::string& name, ValueId heads) {
  const Shape shape = graph_.values[heads].shape;
  const int64_t count = shape.back() / config().head_size;
  if (checkpoint_.has(name + "norm.weight")) {
    heads = graph_.add_node({name + "heads", Op::kReshape, {heads}}, name + "heads",
                            Shape{1, tokens_, count, config().head_size});
    heads = graph_.add_node({name + "row", Op::kReshape, {norm(name + "norm", heads)}}, name + "row", shape);
  }
  return add_op(name + "rope", Op::kRotaryEmbedding, {heads, turns_[0], turns_[1]}, {{"num_heads", count}});
}

ValueId Decoder::feed_forward(const std::string& prefix, ValueId input) {
  const int64_t hidden = config().hidden;
  const ValueId both =
      project(prefix + "gate_up_proj", input, {{prefix + "gate_proj", hidden}, {prefix + "up_proj", hidden}});
  const std::vector<ValueId> parts = split(prefix + "gate_up", both, {hidden, hidden});
  const ValueId gate =
      add_op(prefix + "silu", Op::kMul, {parts[0], add_op(prefix + "sigmoid", Op::kSigmoid, {parts[0]})});
  return project(prefix + "down_proj", add_op(prefix + "gated", Op::kMul, {gate, parts[1]}),
                 {{prefix + "down_proj", config().width}});
}

ValueId Decoder::norm(const std::string& name, ValueId input) {
  const ValueId gains = add_weights(name + ".weight", {{name + ".weight", 1}}, {graph_.values[input].shape.back()});
  return add_op(name, Op::kRMSNormalization, {input, gains}, {{"epsilon", config().epsilon}});
}

ValueId Decoder::project(const std::string& name, ValueId input, const std::vector<Part>& projections) {
  std::vector<Part> matrices;
  std::vector<Part> biases;
  int64_t rows = 0;
  for (const auto& [projection, count] : projections) {
    matrices.push_back({projection + ".weight", count});
    biases.push_back({projection + ".bias", count});
    rows += count;
  }
  const ValueId weights = add_weights(name + ".weight", matrices, {rows, graph_.values[input].shape.back()});
  const bool has_bias = std::ranges::any_of(biases, [&](const Part& part) { return checkpoint_.has(part.name); });
  const ValueId bias = has_bias ? add_weights(name + ".bias", biases, {rows}) : zeros(rows);
  return add_op(name, Op::kLinear, {input, weights, bias});
}

std::vector<ValueId> Decoder::split(const std::string& name, ValueId input, const Shape& sizes) {
  const ValueId lengths = graph_.add_constant("sizes", make_tensor(DataType::kInt64, {std::ssize(sizes)}, sizes));
  std::vector<ValueId> parts;
  for (const int64_t size : sizes)
    parts.push_back(
        graph_.add_value({{name + "." + std::to_string(parts.size()), DataType::kFloat32, {1, tokens_, size}}}));
  graph_.nodes.push_back({name, Op::kSplit, {input, lengths}, parts, {{"axis", int64_t{-1}}}});
  return parts;
}

ValueId Decoder::add_op(const std::string& name, Op op, std::vector<ValueId> inputs, Attributes attributes) {
  return graph_.add_node({name, op, std::move(inputs), {}, std::move(attributes)}, name);
}

ValueId Decoder::add_weights(const std::string& name, std::vector<Part> parts, Shape shape) {
  const ValueId id = graph_.add_value({{name, DataType::kFloat32, std::move(shape)}});
  weights_[id] = std::move(parts);
  return id;
}

ValueId Decoder::zeros(int64_t count) {
  if (!zeros_.contains(count)) zeros_[count] = graph_.add_constant("zeros", Tensor(DataType::kFloat32, {count}));
  return zeros_[count];
}

Tensor Decoder::load(ValueId weights) const {
  const Shape& shape = graph_.values[weights].shape;
  Tensor tensor(DataType::kFloat32, shape);
  const bool is_matrix = shape.size() == 2;
  constexpr int64_t kRows = 1 << 15;  // so that an embedding is not in memory twice
  for (float* next = tensor.values<float>().data(); const auto& [name, size] : weights_.at(weights)) {
    const int64_t rows = is_matrix ? size : 1;
    const int64_t columns = is_matrix ? shape[1] : size;
    for (int64_t first = 0; first < rows && checkpoint_.has(name); first += kRows)
      std::ranges::copy(checkpoint_.floats(name, first, std::min(kRows, rows - first)), next + first * columns);
    next += rows * columns;
  }
  return tensor;
}

}  // namespace hexane
