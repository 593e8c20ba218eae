#include "compiler/ir/decompositions/attention.h"

#include <cmath>

#include "compiler/ir/rules.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// What to add to the scores for the masks that are known at compile time.
Tensor constant_mask(const Tensor* given, bool causal, int64_t queries, int64_t keys) {
  Shape shape = given != nullptr ? given->shape() : Shape{};
  if (causal) shape = broadcast_together(shape, {queries, keys});
  Tensor mask =
      given != nullptr ? broadcast(converted(*given, DataType::kFloat32), shape) : Tensor(DataType::kFloat32, shape);
  const std::span values = mask.values<float>();
  const bool allows = given != nullptr && given->type() == DataType::kBool;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if ((allows && values[i] == 0) || (causal && i % keys > i / keys % queries)) {
      values[i] = -std::numeric_limits<float>::infinity();
    } else if (allows) {
      values[i] = 0;
    }
  }
  return mask;
}

}  // namespace

bool has_masked_row(const Tensor& mask) {
  const std::span values = mask.values<float>();
  const size_t row = mask.shape().empty() ? 1 : mask.shape().back();
  for (size_t start = 0; start < values.size(); start += row) {
    if (std::ranges::max(values.subspan(start, row)) < kMasked) return true;
  }
  return false;
}

ValueId split_heads(Builder& build, ValueId rows, int64_t heads) {
  const Shape shape = build.shape(rows);
  return build.transpose(build.reshape(rows, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

ValueId merge_heads(Builder& build, ValueId heads) {
  const Shape shape = build.shape(heads);
  return build.reshape(build.transpose(heads, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

ValueId grouped_matmul(Builder& build, ValueId left, ValueId right) {
  const Shape shape = build.shape(left);
  const int64_t groups = build.shape(right)[1];
  const ValueId grouped = build.reshape(left, {shape[0], groups, shape[1] / groups * shape[2], shape[3]});
  return build.reshape(build.matmul(grouped, right), {shape[0], shape[1], shape[2], build.shape(right)[3]});
}

std::pair<Tensor, Tensor> rope_tables(std::span<const float> inv_freq, int64_t positions) {
  Tensor cosines(DataType::kFloat32, {1, positions, std::ssize(inv_freq)});
  Tensor sines = cosines;
  for (size_t i = 0; i < positions * inv_freq.size(); ++i) {
    const size_t position = i / inv_freq.size();
    const double angle = static_cast<double>(position) * inv_freq[i % inv_freq.size()];
    cosines.values<float>()[i] = static_cast<float>(std::cos(angle));
    sines.values<float>()[i] = static_cast<float>(std::sin(angle));
  }
  return {std::move(cosines), std::move(sines)};
}

ValueId rotate_halves(Builder& build, ValueId pairs, ValueId cos, ValueId sin) {
  const size_t axis = build.shape(pairs).size() - 1;
  const int64_t half = build.shape(pairs).back() / 2;
  const ValueId real = build.slice(pairs, axis, 0, half);
  const ValueId imaginary = build.slice(pairs, axis, half, half);
  const auto combine = [&](Op op, ValueId first, ValueId second) {
    return build.add(op, {build.add(Op::kMul, {real, first}), build.add(Op::kMul, {imaginary, second})});
  };
  return build.concat({combine(Op::kSub, cos, sin), combine(Op::kAdd, sin, cos)}, axis);
}

Replacement decompose_attention(const Node& node, Builder& build) {
  const Graph& graph = build.graph();
  const auto is_empty = [&](ValueId id) { return graph.values[id].bytes() == 0; };
  if (!node.output(0) || node.output(3) || node.input(6) || graph.values[node.inputs[0]].type != DataType::kFloat32 ||
      std::ranges::any_of(node.inputs, is_empty))
    return {};
  const bool causal = node.attributes.integer("is_causal", 0) != 0;
  const bool packed = build.shape(node.inputs[0]).size() == 3;
  const auto length = [&](ValueId id) { return build.shape(id).end()[-2]; };
  const int64_t queries = length(node.inputs[0]);
  const int64_t keys = length(node.inputs[1]) + (node.input(4) ? length(*node.input(4)) : 0);
  std::optional<ValueId> mask = node.input(3);
  if ((causal && node.input(4)) || (mask && (build.shape(*mask).empty() || build.shape(*mask).back() != keys)))
    return {};
  const Tensor* known_mask = mask ? graph.values[*mask].constant.get() : nullptr;
  Tensor bias = constant_mask(known_mask, causal, queries, keys);
  if (known_mask != nullptr) mask.reset();
  const bool allows = mask && graph.values[*mask].type == DataType::kBool;
  if (has_masked_row(bias) || (mask && !allows && graph.values[*mask].type != DataType::kFloat32)) return {};

  // To batch, heads, length, size.
  const auto heads_of = [&](size_t position, const char* count) {
    ValueId value = node.inputs[position];
    if (packed) value = split_heads(build, value, std::max<int64_t>(node.attributes.integer(count, 1), 1));
    return position > 0 && node.input(position + 3) ? build.concat({*node.input(position + 3), value}, 2) : value;
  };
  const ValueId query = heads_of(0, "q_num_heads");
  const ValueId key = heads_of(1, "kv_num_heads");
  const ValueId value = heads_of(2, "kv_num_heads");
  const auto size = static_cast<float>(build.shape(query)[3]);
  const ValueId scaled = build.scale(query, node.attributes.real("scale", 1 / std::sqrt(size)));
  ValueId scores = grouped_matmul(build, scaled, build.swap_last_axes(key));
  if (const float cap = node.attributes.real("softcap", 0); cap > 0)
    scores = build.scale(build.add(Op::kTanh, {build.scale(scores, 1 / cap)}), cap);

  for (float& element : bias.values<float>()) element = std::max(element, kMasked);
  const ValueId offsets = build.constant(bias);
  std::optional<ValueId> seen;  // zero for a query that may see no key, whose result is zero
  if (allows) {
    scores = build.add(Op::kAdd, {scores, build.add(Op::kWhere, {*mask, offsets, build.scalar(kMasked)})});
    for (float& element : bias.values<float>()) element = element == 0 ? 1 : 0;
    const ValueId visible = build.add(Op::kWhere, {*mask, build.constant(bias), build.scalar(0)});
    seen = build.reduce(Op::kReduceMax, visible, {std::ssize(build.shape(visible)) - 1});
  } else {
    if (mask) scores = build.add(Op::kAdd, {scores, *mask});
    if (causal || known_mask != nullptr) scores = build.add(Op::kAdd, {scores, offsets});
  }
  ValueId result = grouped_matmul(build, build.add(Op::kSoftmax, {scores}, {{"axis", int64_t{-1}}}), value);
  if (seen) result = build.add(Op::kMul, {result, *seen});
  if (packed) result = merge_heads(build, result);

  Replacement results{result};
  if (node.output(1)) results.push_back(key);
  if (node.output(2)) results.push_back(value);
  return results;
}

Replacement decompose_rope(const Node& node, Builder& build) {
  const Value& input = build.graph().values[node.inputs[0]];
  if (input.type != DataType::kFloat32 || input.constant || input.bytes() == 0) return {};

  // To batch, heads, length, size; or to batch, length, heads, size if that takes no transposing.
  const Shape given = build.shape(node.inputs[0]);
  const bool packed = given.size() == 3;
  const int64_t heads = std::max<int64_t>(node.attributes.integer("num_heads", 1), 1);
  const Shape shape = packed ? Shape{given[0], given[1], heads, given[2] / heads} : given;
  const int64_t rotary_dim = node.attributes.integer("rotary_embedding_dim", 0);
  const int64_t rotated = rotary_dim > 0 ? rotary_dim : shape[3];
  const int64_t half = rotated / 2;
  if (build.shape(node.inputs[1]).back() != half) return {};

  const bool interleaved = node.attributes.integer("interleaved", 0) != 0;
  const auto table = [&](size_t position) {
    ValueId rows = node.inputs[position];
    if (const std::optional<ValueId> positions = node.input(3)) rows = build.take(rows, *positions);
    const Shape each = build.shape(rows);
    Shape to = packed ? Shape{each[0], each[1], 1, half} : Shape{each[0], 1, each[1], half};
    if (interleaved) to.push_back(1);
    return build.reshape(rows, to);
  };
  const ValueId cos = table(1);
  const ValueId sin = table(2);
  const ValueId x = build.reshape(node.inputs[0], shape);
  ValueId pairs = build.slice(x, 3, 0, rotated);
  if (interleaved) pairs = build.reshape(pairs, {shape[0], shape[1], shape[2], half, 2});
  std::vector parts{build.reshape(rotate_halves(build, pairs, cos, sin), {shape[0], shape[1], shape[2], rotated})};
  if (rotated < shape[3]) parts.push_back(build.slice(x, 3, rotated, shape[3] - rotated));
  return {build.reshape(build.concat(parts, 3), given)};
}

Replacement decompose_skip_norm(const Node& node, Builder& build) {
  const bool centred = node.op == Op::kSkipLayerNormalization;
  if (!node.output(0) || node.output(1) || node.output(2) ||
      build.graph().values[node.inputs[0]].type != DataType::kFloat32)
    return {};
  const std::optional<ValueId> bias = node.input(centred ? 4 : 3);
  const ValueId sum =
      build.add(Op::kAdd, {bias ? build.add(Op::kAdd, {node.inputs[0], *bias}) : node.inputs[0], node.inputs[1]});
  std::vector inputs{sum, node.inputs[2]};
  if (centred && node.input(3)) inputs.push_back(*node.input(3));
  Replacement results{build.add(centred ? Op::kLayerNormalization : Op::kRMSNormalization, inputs,
                                {{"axis", int64_t{-1}}, {"epsilon", node.attributes.real("epsilon", 1e-12F)}})};
  if (node.output(3)) results.push_back(sum);
  return results;
}

Replacement decompose_bias_gelu(const Node& node, Builder& build) {
  return {build.add(Op::kGelu, {build.add(Op::kAdd, node.inputs)}, node.attributes)};
}

}  // namespace hexane
