#include "compiler/transforms/attention.h"

#include <cmath>
#include <limits>
#include <set>

#include "compiler/transforms/rewriter.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

using Results = Rewriter::Results;

// As exporters write a mask. Unlike an infinity, it leaves no NaN in a row that is masked throughout.
constexpr float kMasked = std::numeric_limits<float>::lowest();

bool has_masked_row(const Tensor& mask) {
  const std::span values = mask.values<float>();
  const size_t row = mask.shape().empty() ? 1 : mask.shape().back();
  for (size_t start = 0; start < values.size(); start += row) {
    if (std::ranges::max(values.subspan(start, row)) < kMasked) return true;
  }
  return false;
}

// What to add to the scores for the masks that are known at compile time.
Tensor constant_mask(const Tensor* given, bool causal, int64_t queries, int64_t keys) {
  Shape shape = given != nullptr ? given->shape() : Shape{};
  if (causal) shape = ops::Add{}.infer(std::vector<Shape>{shape, {queries, keys}});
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

Results attention(const Node& node, Rewriter& rewriter, Builder& build) {
  static const std::set<std::string> known = {"is_causal", "kv_num_heads", "q_num_heads",      "qk_matmul_output_mode",
                                              "scale",     "softcap",      "softmax_precision"};
  const Graph& graph = rewriter.graph();
  const ops::Onnx* op = as_onnx(&node, "Attention");
  if (op == nullptr || !node.onnx_output(0) || node.onnx_output(3) || node.onnx_input(6) ||
      graph.values[node.inputs[0]].type != DataType::kFloat32 ||
      std::ranges::count(op->input_slots, ops::Onnx::Slot::kEmpty) > 0 ||
      !std::ranges::all_of(op->settings, [](const auto& setting) { return known.contains(setting.first); })) {
    return {};
  }
  const bool causal = op->integer("is_causal", 0) != 0;
  const bool packed = build.shape(node.inputs[0]).size() == 3;
  const auto length = [&](ValueId id) { return build.shape(id).end()[-2]; };
  const int64_t queries = length(node.inputs[0]);
  const int64_t keys = length(node.inputs[1]) + (node.onnx_input(4) ? length(*node.onnx_input(4)) : 0);
  std::optional<ValueId> mask = node.onnx_input(3);
  if ((causal && node.onnx_input(4)) || (mask && (build.shape(*mask).empty() || build.shape(*mask).back() != keys)))
    return {};
  const Tensor* known_mask = mask ? graph.values[*mask].constant.get() : nullptr;
  Tensor bias = constant_mask(known_mask, causal, queries, keys);
  if (known_mask != nullptr) mask.reset();
  const bool allows = mask && graph.values[*mask].type == DataType::kBool;
  if (has_masked_row(bias) || (mask && !allows && graph.values[*mask].type != DataType::kFloat32)) return {};

  // To batch, heads, length, size.
  const auto heads_of = [&](size_t position, const char* count) {
    ValueId value = node.inputs[position];
    const Shape shape = build.shape(value);
    const int64_t heads = std::max<int64_t>(op->integer(count, 1), 1);
    if (packed)
      value = build.transpose(build.reshape(value, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
    return position > 0 && node.onnx_input(position + 3) ? build.concat({*node.onnx_input(position + 3), value}, 2)
                                                         : value;
  };
  const ValueId query = heads_of(0, "q_num_heads");
  const ValueId key = heads_of(1, "kv_num_heads");
  const ValueId value = heads_of(2, "kv_num_heads");
  const Shape shape = build.shape(query);
  // The heads that share a key are so many more rows of queries.
  const int64_t groups = build.shape(key)[1];
  const int64_t rows = shape[1] / groups * queries;
  const ValueId scaled = build.scale(query, op->real("scale", 1 / std::sqrt(static_cast<float>(shape[3]))));
  const ValueId grouped = build.reshape(scaled, {shape[0], groups, rows, shape[3]});
  ValueId scores = build.reshape(build.matmul(grouped, build.swap_last_axes(key)), {shape[0], shape[1], queries, keys});
  if (const float cap = op->real("softcap", 0); cap > 0)
    scores = build.scale(build.unary("Tanh", build.scale(scores, 1 / cap)), cap);

  for (float& element : bias.values<float>()) element = std::max(element, kMasked);
  const ValueId offsets = build.constant(bias);
  std::optional<ValueId> seen;  // zero for a query that may see no key, whose result is zero
  if (allows) {
    const Shape both = ops::Add{}.infer(std::vector{build.shape(*mask), bias.shape()});
    scores = build.binary("Add", scores, build.onnx("Where", {*mask, offsets, build.scalar(kMasked)}, both));
    for (float& element : bias.values<float>()) element = element == 0 ? 1 : 0;
    seen = build.reduce("ReduceMax", build.onnx("Where", {*mask, build.constant(bias), build.scalar(0)}, both),
                        {std::ssize(both) - 1});
  } else {
    if (mask) scores = build.binary("Add", scores, *mask);
    if (causal || known_mask != nullptr) scores = build.binary("Add", scores, offsets);
  }
  const ValueId weights =
      build.reshape(build.unary("Softmax", scores, {{"axis", int64_t{-1}}}), {shape[0], groups, rows, keys});
  ValueId result = build.reshape(build.matmul(weights, value), {shape[0], shape[1], queries, build.shape(value)[3]});
  if (seen) result = build.binary("Mul", result, *seen);
  if (packed) result = build.reshape(build.transpose(result, {0, 2, 1, 3}), build.shape(node.outputs[0]));

  Results results{result};
  if (node.onnx_output(1)) results.push_back(key);
  if (node.onnx_output(2)) results.push_back(value);
  return results;
}

Results rotary(const Node& node, Rewriter& rewriter, Builder& build) {
  const ops::Onnx* op = as_onnx(&node, "RotaryEmbedding");
  const Graph& graph = rewriter.graph();
  const auto is_constant = [&](size_t position) { return graph.values[node.inputs[position]].constant != nullptr; };
  if (op == nullptr || graph.values[node.inputs[0]].type != DataType::kFloat32 || is_constant(0) ||
      graph.values[node.outputs[0]].bytes() == 0)
    return {};

  // To batch, heads, length, size; or to batch, length, heads, size if that takes no transposing.
  const Shape given = build.shape(node.inputs[0]);
  const bool packed = given.size() == 3;
  const int64_t heads = std::max<int64_t>(op->integer("num_heads", 1), 1);
  const Shape shape = packed ? Shape{given[0], given[1], heads, given[2] / heads} : given;
  const int64_t turned = op->integer("rotary_embedding_dim", 0) > 0 ? op->integer("rotary_embedding_dim", 0) : shape[3];
  const int64_t half = turned / 2;
  if (build.shape(node.inputs[1]).back() != half) return {};

  const bool interleaved = op->integer("interleaved", 0) != 0;
  const auto table = [&](size_t position) {
    ValueId rows = node.inputs[position];
    if (const std::optional<ValueId> positions = node.onnx_input(3)) rows = build.take(rows, *positions);
    const Shape each = build.shape(rows);
    Shape to = packed ? Shape{each[0], each[1], 1, half} : Shape{each[0], 1, each[1], half};
    if (interleaved) to.push_back(1);
    return build.reshape(rows, to);
  };
  const ValueId cos = table(1);
  const ValueId sin = table(2);
  const ValueId x = build.reshape(node.inputs[0], shape);
  ValueId pairs = build.slice(x, 3, 0, turned);
  if (interleaved) pairs = build.reshape(pairs, {shape[0], shape[1], shape[2], half, 2});
  const size_t axis = interleaved ? 4 : 3;
  const int64_t length = interleaved ? 1 : half;
  const ValueId real = build.slice(pairs, axis, 0, length);
  const ValueId imaginary = build.slice(pairs, axis, length, length);
  const auto combine = [&](const char* type, ValueId first, ValueId second) {
    const ValueId product = build.binary("Mul", real, first);
    return build.binary(type, product, build.binary("Mul", imaginary, second));
  };
  std::vector parts{build.reshape(build.concat({combine("Sub", cos, sin), combine("Add", sin, cos)}, axis),
                                  {shape[0], shape[1], shape[2], turned})};
  if (turned < shape[3]) parts.push_back(build.slice(x, 3, turned, shape[3] - turned));
  return {build.reshape(build.concat(parts, 3), given)};
}

Results skip_norm(const Node& node, Rewriter& rewriter, Builder& build) {
  const bool centred = node.type() == "com.microsoft.SkipLayerNormalization";
  if (!centred && node.type() != "com.microsoft.SkipSimplifiedLayerNormalization") return {};
  if (!node.onnx_output(0) || node.onnx_output(1) || node.onnx_output(2) ||
      rewriter.graph().values[node.inputs[0]].type != DataType::kFloat32)
    return {};
  const std::optional<ValueId> bias = node.onnx_input(centred ? 4 : 3);
  const ValueId sum =
      build.binary("Add", bias ? build.binary("Add", node.inputs[0], *bias) : node.inputs[0], node.inputs[1]);
  std::vector inputs{sum, node.inputs[2]};
  if (centred && node.onnx_input(3)) inputs.push_back(*node.onnx_input(3));
  Results results{
      build.onnx(centred ? "LayerNormalization" : "SimplifiedLayerNormalization", inputs, build.shape(sum),
                 {{"axis", int64_t{-1}}, {"epsilon", std::get<ops::Onnx>(node.op).real("epsilon", 1e-12F)}})};
  if (node.onnx_output(3)) results.push_back(sum);
  return results;
}

Results biased_gelu(const Node& node, Rewriter&, Builder& build) {
  const bool exact = node.type() == "com.microsoft.BiasGelu";
  if ((!exact && node.type() != "com.microsoft.FastGelu") || node.inputs.size() != 2) return {};
  return {build.unary(exact ? "com.microsoft.Gelu" : node.type(), build.binary("Add", node.inputs[0], node.inputs[1]))};
}

// The inner values by which a weighted node's output reaches this one, and that a factor passes through; that output is
// the last. Empty if there is no such node.
std::vector<ValueId> path_to_weights(const Rewriter& rewriter, ValueId id, int depth = 0) {
  constexpr int kLongest = 16;
  const Node* node = rewriter.inner(id);
  if (node == nullptr || depth > kLongest) return {};
  if (channels_of(rewriter.graph(), *node))
    return rewriter.graph().values[node->inputs[1]].given ? std::vector<ValueId>() : std::vector{id};
  if (node->type() != "Reshape" && node->type() != "Transpose" && node->type() != "MatMul") return {};
  for (const ValueId input : node->inputs) {
    std::vector<ValueId> path = path_to_weights(rewriter, input, depth + 1);
    if (path.empty()) continue;
    path.insert(path.begin(), id);
    return path;
  }
  return {};
}

Results fold_scale(const Node& node, Rewriter& rewriter, Builder& build) {
  Graph& graph = rewriter.graph();
  if (node.type() != "Mul" && node.type() != "Div") return {};
  const size_t side = node.type() == "Mul" && scalar_of(graph, node.inputs[0]) ? 0 : 1;
  const ValueId input = node.inputs[1 - side];
  const std::optional<float> number = scalar_of(graph, node.inputs[side]);
  const std::vector<ValueId> path = path_to_weights(rewriter, input);
  if (!number || !std::isnormal(*number) || path.empty() || build.shape(input) != build.shape(node.outputs[0]))
    return {};

  Node& weighted = *rewriter.producer(path.back());
  const auto scaled = [&](ValueId id) {
    Tensor tensor = *graph.values[id].constant;
    for (float& value : tensor.values<float>()) value = node.type() == "Mul" ? value * *number : value / *number;
    return tensor;
  };
  graph.replace_weights(weighted, scaled(weighted.inputs[1]), scaled(weighted.inputs[2]));
  for (const ValueId id : path) graph.values[id].name = graph.names.unique(graph.values[id].name + "/scaled");
  return {input};
}

// A softmax gives NaN for a row that is all minus infinity. Two masks may make one between them.
constexpr int kEnoughForARow = 2;

// Those with infinities, or with numbers of which two make one. A mask that may cover a row by itself is enough.
int count_masks(const Rewriter& rewriter, ValueId scores) {
  static const std::set<std::string> unbounded = {"Exp", "Log", "Pow", "Reciprocal"};
  constexpr int kLongestWalk = 1000;
  const Graph& graph = rewriter.graph();
  int masks = 0;
  int walked = 0;
  for (std::vector unvisited{scores}; !unvisited.empty();) {
    const Value& value = graph.values[unvisited.back()];
    const Node* node = rewriter.producer(unvisited.back());
    unvisited.pop_back();
    if (value.type != DataType::kFloat32 || (node != nullptr && graph.macs(*node) > 0)) continue;
    if (node == nullptr) {
      if (!value.constant || has_masked_row(*value.constant)) return kEnoughForARow;
      masks += std::ranges::any_of(value.constant->values<float>(), [](float x) { return -std::abs(x) < kMasked / 2; });
      continue;
    }
    const bool divides = node->type() == "Div" && !graph.values[node->inputs[1]].constant;
    if (divides || unbounded.contains(node->type()) || ++walked > kLongestWalk) return kEnoughForARow;
    std::ranges::copy(node->inputs, std::back_inserter(unvisited));
  }
  return masks;
}

bool is_over_last_axis(const Graph& graph, const Node& softmax) {
  const size_t rank = graph.values[softmax.inputs[0]].shape.size();
  return index_within(std::get<ops::Onnx>(softmax.op).softmax_axis(graph.opset).given, rank) == rank - 1;
}

// For scores that one Where masks, itself or through an Add: a Softmax that gives zeros for a row that is all masked.
Results zero_masked_rows(const Node& softmax, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  const auto masking_branch = [&](ValueId id) -> size_t {
    const Node* where = rewriter.producer(id);
    for (const size_t branch : {1, 2}) {
      if (as_onnx(where, "Where") != nullptr && scalar_of(graph, where->inputs[branch]) == -INFINITY) return branch;
    }
    return 0;
  };
  const Node* sum = rewriter.producer(softmax.inputs[0]);
  std::vector terms = sum != nullptr && sum->type() == "Add" && !sum->relu ? sum->inputs : softmax.inputs;
  if (masking_branch(terms[0]) == 0) std::ranges::reverse(terms);
  const size_t branch = masking_branch(terms[0]);
  if (branch == 0) return {};
  std::vector<ValueId> inputs = rewriter.producer(terms[0])->inputs;
  const Shape shape = build.shape(terms[0]);
  const Shape flags = build.shape(inputs[0]);
  terms[0] = inputs[3 - branch];
  if (flags.empty() || graph.values[inputs[0]].constant || !is_over_last_axis(graph, softmax) ||
      std::ranges::any_of(terms, [&](ValueId id) { return count_masks(rewriter, id) > 0; }))
    return {};

  const ops::Onnx::Settings settings = std::get<ops::Onnx>(softmax.op).settings;
  inputs[branch] = build.scalar(kMasked);
  ValueId scores = build.onnx("Where", inputs, shape);
  if (terms.size() == 2) scores = build.binary("Add", terms[1], scores);
  const ValueId weights = build.unary("Softmax", scores, settings);
  inputs[branch] = build.scalar(0);
  inputs[3 - branch] = build.scalar(1);
  return {build.binary("Mul", weights,
                       build.reduce("ReduceMax", build.onnx("Where", inputs, flags), {std::ssize(flags) - 1}))};
}

// PyTorch writes Where(IsNaN(p), 0, p) after the softmax.
Results drop_guard(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.type() != "Where") return {};
  const ValueId weights = node.inputs[2];
  const Node* test = rewriter.producer(node.inputs[0]);
  const Node* softmax = rewriter.producer(weights);
  if (as_onnx(test, "IsNaN") == nullptr || test->inputs[0] != weights || as_onnx(softmax, "Softmax") == nullptr ||
      build.shape(weights) != build.shape(node.outputs[0]))
    return {};
  const int enough = is_over_last_axis(rewriter.graph(), *softmax) ? kEnoughForARow : 1;
  if (count_masks(rewriter, softmax->inputs[0]) < enough) return {weights};
  const Tensor* fill = floats_of(rewriter.graph(), node.inputs[1]);
  const bool zeroes = fill != nullptr && std::ranges::all_of(fill->values<float>(), [](float x) { return x == 0; });
  return zeroes ? zero_masked_rows(*softmax, rewriter, build) : Results{};
}

// The new values are those that the model would have had, had it been exported so, and need no more bits than others.
void rewrite_plainly(Graph& graph, std::initializer_list<Rewriter::Rule> rules) {
  const size_t known = graph.values.size();
  Rewriter::sweep(graph, rules);
  for (Value& value : std::span(graph.values).subspan(known)) value.delicate = false;
}

}  // namespace

void unfuse_transformer_ops(Graph& graph) { rewrite_plainly(graph, {attention, rotary, skip_norm, biased_gelu}); }

void simplify_attention(Graph& graph) { rewrite_plainly(graph, {fold_scale, drop_guard}); }

}  // namespace hexane
