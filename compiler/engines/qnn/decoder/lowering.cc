#include "compiler/engines/qnn/decoder/lowering.h"

#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/decompositions/attention.h"
#include "compiler/ir/unsupported.h"
#include "compiler/models/transformer.h"
#include "compiler/quant/weights/matrix.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {
namespace {

constexpr float kLeastScoreRange = 32;

class DecoderLowerer {
 public:
  DecoderLowerer(const Graph& source, const Architecture& architecture)
      : source_(source),
        links_(source),
        starts_(layer_starts(source)),
        tokens_(tokens_of(source)),
        positions_(source),
        architecture_(architecture) {}

  ShardedGraph layers(std::span<const int64_t> ends) && {
    start_stream(0);
    if (const Shape table{1, 1, tokens_, std::ssize(positions_.frequencies)}; table.back() > 0) {
      cosines_ = add_input(source_.name + ".cosines", table, within_range(1));
      sines_ = add_input(source_.name + ".sines", table, within_range(1));
    }
    for (const Node& node : source_.nodes) widest_ = std::max(widest_, node.attributes.real("score_range", 0));
    mask_ = add_input(source_.name + ".mask", {1, 1, tokens_, positions_.mask_width()}, within_range(4 * widest_));
    for (ValueId stream = graph_.inputs[0]; const int64_t end : ends) {
      shards_.push_back({true, {}, {stream}});
      slices_.clear();
      for (; layer_ < end; ++layer_) lower(starts_[layer_], starts_[layer_ + 1]);
      stream = expose(lowered(stream_before(end)), formatted("{}.stream.{}", source_.name, end), shards_.back());
      if (end == ends.back()) graph_.outputs.push_back(stream);
    }
    return finish();
  }

  ShardedGraph head() && {
    shards_.push_back({true, {}, {start_stream(std::ssize(starts_) - 1)}});
    lower(starts_.back(), source_.nodes.size());
    graph_.outputs = {expose(lowered(source_.outputs[0]), "logits", shards_.back())};
    return finish();
  }

 private:
  // A part of the residual stream, and the shard that has it.
  struct Term {
    ValueId id;
    size_t shard;
  };

  ValueId stream_before(int64_t layer) const { return source_.nodes[starts_[layer]].inputs[0]; }

  ValueId start_stream(int64_t layer) {
    const ValueId stream = stream_ = stream_before(layer);
    return lowered_[stream] = add_input(formatted("{}.stream.{}", source_.name, layer), source_.values[stream].shape,
                                        encoding_of(stream));
  }

  ValueId add_input(std::string name, Shape shape, Encoding encoding) {
    Value value{{std::move(name), DataType::kFloat32, std::move(shape)}, {}, std::move(encoding)};
    value.stays_quantised = true;
    return graph_.inputs.emplace_back(graph_.add_value(std::move(value)));
  }

  ValueId expose(ValueId id, std::string name, Partition& shard) {
    graph_.values[id].name = std::move(name);
    graph_.values[id].stays_quantised = true;
    return shard.outputs.emplace_back(id);
  }

  ShardedGraph finish() {
    for (Value& value : graph_.values) {
      if (value.stays_quantised) value.type = value.encoding->stored_type();
    }
    return {std::move(graph_), std::move(shards_), std::move(lowered_)};
  }

  void lower(size_t first, size_t end) {
    for (size_t position = first; position < end; ++position) {
      const Node& node = source_.nodes[position];
      const size_t start = graph_.nodes.size();
      Builder builder(graph_, node.name, node_names_);
      within(node.description(), [&] { lowered_[node.outputs[0]] = lower(builder, node); });
      for (size_t i = start; i < graph_.nodes.size(); ++i) {
        Node& part = graph_.nodes[shards_.back().nodes.emplace_back(i)];
        part.name = formatted("{}{}", node_tag(position), i - start);
        part.quantised = true;
        // A node that was given no encoding only moves data.
        std::optional<Encoding>& encoding = graph_.values[part.outputs[0]].encoding;
        if (!encoding) encoding = graph_.values[part.inputs[0]].encoding;
        if (part.op != Op::kConv) continue;
        raise_tiny_multipliers(graph_, part);
        if (graph_.values[part.inputs[1]].encoding->block > 0) part.inputs.pop_back();
      }
    }
  }

  // Returns what stands for the node's first output.
  ValueId lower(Builder& builder, const Node& node) {
    if (node.op == Op::kRMSNormalization) return normalise(builder, node);
    if (node.op == Op::kCachedAttention) return attend(builder, node);
    if (node.op == Op::kSplit) return lowered(node.outputs[0]);  // its Linear has made each part
    if (node.op == Op::kRope) return rope(builder, node);
    if (node.op == Op::kGelu) return gelu(builder, node);
    require_plain(node);
    switch (node.op) {
      case Op::kLinear:
        return source_.values[node.inputs[1]].constant ? rotate_runs(builder, node) : project(builder, node);
      case Op::kAdd:
        return accumulate(builder, node);
      case Op::kReshape:
        return builder.reshape(lowered(node.inputs[0]), source_.values[node.outputs[0]].shape);
      case Op::kSigmoid:
        return as(probabilities(), builder.add(node.op, {lowered(node.inputs[0])}));
      case Op::kMul:
        return as(encoding_of(node.outputs[0]),
                  builder.add(node.op, {lowered(node.inputs[0]), lowered(node.inputs[1])}));
      default:
        refuse("the qnn engine has no form of it for a language model");
    }
  }

  // Activation outliers make the residual stream's steps coarse. Small terms are summed apart, in finer steps, and
  // added afresh to the stream as it was before them, so that each layer's rounding of it is not handed on to the next.
  ValueId accumulate(Builder& builder, const Node& node) {
    if (node.inputs[0] != stream_) refuse("the qnn engine adds only to a language model's residual stream");
    const Encoding result = encoding_of(node.outputs[0]);
    const size_t shard = shards_.size() - 1;
    const ValueId stream = lowered(node.inputs[0]);
    ValueId term = lowered(node.inputs[1]);
    stream_ = node.outputs[0];
    recent_reach_ += range(node.inputs[1]);
    if (recent_reach_ > range(node.outputs[0]) / 4) {
      recent_reach_ = 0;
      recent_.reset();
      return as(result, builder.add(Op::kAdd, {stream, term}));
    }
    if (recent_) {
      const Encoding fine = within_range(std::exp2(std::ceil(std::log2(recent_reach_))));
      term = as(fine, builder.add(Op::kAdd, {fetch(*recent_), term}));
    } else {
      base_ = {stream, shard};
    }
    recent_ = {term, shard};
    return as(result, builder.add(Op::kAdd, {fetch(base_), term}));
  }

  // Makes the term an input of this shard, if an earlier shard computes it.
  ValueId fetch(const Term& term) {
    Partition& shard = shards_.back();
    if (&shards_[term.shard] == &shard || std::ranges::count(shard.inputs, term.id) > 0) return term.id;
    if (!graph_.values[term.id].stays_quantised)
      expose(term.id, formatted("{}.term.{}", source_.name, term.id), shards_[term.shard]);
    return shard.inputs.emplace_back(term.id);
  }

  // Some columns of a table or of the mask, which this shard then takes as an input.
  ValueId columns_of(Builder& builder, ValueId input, PositionInputs::Columns columns) {
    std::vector<ValueId>& inputs = shards_.back().inputs;
    if (std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    const auto [entry, is_new] = slices_.try_emplace({input, columns.first});
    if (is_new) entry->second = builder.slice(input, 3, columns.first, columns.count);
    return entry->second;
  }

  // For a query or a key, finer steps would make the multiplier of the scores wrap round.
  float range(ValueId source) const {
    const Node* reader = links_.sole_reader(source);
    const bool is_scored = reader != nullptr && reader->op == Op::kCachedAttention && source != reader->inputs[2];
    return std::max(range_of(source_.values[source]), is_scored ? widest_ / 0x1p13F : 0);
  }
  Encoding encoding_of(ValueId source) const { return within_range(range(source)); }

  ValueId lowered(ValueId source) const {
    if (!lowered_.contains(source)) refuse("the qnn engine cannot read '{}' there", source_.values[source].name);
    return lowered_.at(source);
  }

  // QNN's Softmax and Sigmoid have this output encoding, whatever they are given.
  static Encoding probabilities() { return {.scales = {0x1p-16F}, .bits = 16}; }

  // Twice what the scores span, so that a masked one saturates far below any other. All layers add the same mask, and
  // QNN fails if its steps are thousands of times theirs.
  float score_range(const Node& attention) const {
    return 2 * std::max({attention.attributes.real("score_range", 0), widest_ / 64, kLeastScoreRange});
  }

  ValueId as(Encoding encoding, ValueId id) {
    graph_.values[id].encoding = std::move(encoding);
    return id;
  }

  ValueId operand(Builder& builder, const Tensor& real) {
    const auto [low, high] = std::ranges::minmax(real.values<float>());
    const Encoding encoding = within_range(std::max({-low, high, 1e-20F}) * 1.001F);
    return as(encoding, builder.constant(quantised(real, encoding)));
  }

  // Gives this encoding to all that `build` computes.
  ValueId computed_in(const Encoding& encoding, const std::function<ValueId()>& build) {
    const size_t first = graph_.nodes.size();
    const ValueId result = build();
    for (const Node& node : std::span(graph_.nodes).subspan(first)) {
      if (!node.is(Trait::kSelects) && node.op != Op::kConcat) as(encoding, node.outputs[0]);
    }
    return result;
  }

  // A real Transpose even for one token, since ONNX Runtime cancels those against the ones that it adds for QNN.
  static ValueId reorder(Builder& builder, ValueId input, const Shape& order) {
    return builder.add(Op::kTranspose, {input}, {{"perm", order}});
  }

  // A 1x1 convolution for each of the stacked matrices, which then has a range of its own. Biases are added after,
  // since those of some keys would overflow a sum.
  ValueId project(Builder& builder, const Node& node) {
    const Node* split = links_.sole_reader(node.outputs[0]);
    const std::vector<ValueId>& outputs = (split != nullptr && split->op == Op::kSplit ? *split : node).outputs;
    projection_behind(source_, links_, outputs[0]);
    const Value& weights = source_.values[node.inputs[1]];
    const Value& biases = source_.values[node.inputs[2]];
    const std::shared_ptr<const QuantisedMatrix> matrix = weights.weights->quantised();
    const ValueId rows_in = lowered(node.inputs[0]);
    const ValueId input = reorder(builder, builder.reshape(rows_in, {1, 1, tokens_, matrix->columns}), {0, 3, 1, 2});
    for (int64_t first = 0; const ValueId output : outputs) {
      const int64_t rows = source_.values[output].shape.back();
      const float reach = range(output) * (biases.weights ? 2 : 1);
      const auto term = [&](int64_t row, float its_reach) {
        return as(within_range(its_reach), convolve(builder, input, *matrix, row, rows, rows_in));
      };
      ValueId product = term(first, reach);
      if (matrix->rows > weights.shape[0])  // the matrix has further rows for its rounding error
        product = as(within_range(reach), builder.add(Op::kAdd, {product, term(weights.shape[0] + first, reach / 16)}));
      product = builder.reshape(reorder(builder, product, {0, 2, 3, 1}), {1, tokens_, rows});
      if (biases.weights) {
        const Tensor own = make_tensor(DataType::kFloat32, {rows}, biases.weights->read(first, rows));
        product = as(encoding_of(output), builder.add(Op::kAdd, {product, operand(builder, own)}));
      }
      lowered_[output] = product;
      first += rows;
    }
    return lowered(outputs[0]);
  }

  // The Hadamard matrix that rotation puts after a term's norm. Its weights are all of a size, so 8 bits are exact.
  ValueId rotate_runs(Builder& builder, const Node& node) {
    if (!is_all(source_, node.inputs[2], 0)) refuse("its weights and bias must be the checkpoint's");
    const QuantisedMatrix matrix = quantise_matrix(*source_.values[node.inputs[1]].constant, {});
    const ValueId runs = lowered(node.inputs[0]);
    const ValueId product = convolve(builder, reorder(builder, runs, {0, 3, 1, 2}), matrix, 0, matrix.rows, runs);
    return reorder(builder, as(encoding_of(node.outputs[0]), product), {0, 2, 3, 1});
  }

  // Multiplies by some of the matrix's rows. `like` has the input's encoding.
  ValueId convolve(Builder& builder, ValueId input, const QuantisedMatrix& matrix, int64_t first, int64_t rows,
                   ValueId like) {
    const int64_t blocks = matrix.columns / matrix.group;
    const std::span scales = std::span(matrix.scales).subspan(first * blocks, rows * blocks);
    const Encoding encoding{{scales.begin(), scales.end()}, 0, matrix.bits, true, blocks > 1 ? matrix.group : 0};
    Encoding sums{.scales = {}, .bits = 32, .is_signed = true};
    for (int64_t row = 0; row < rows; ++row)
      sums.scales.push_back(scales[row * blocks] * graph_.values[like].encoding->scale());
    const Bytes integers = bytes_of(matrix.integers).subspan(first * matrix.columns, rows * matrix.columns);
    const ValueId weights = as(encoding, builder.constant({DataType::kInt8, {rows, matrix.columns, 1, 1}, integers}));
    return builder.add(Op::kConv, {input, weights, as(sums, builder.constant({DataType::kInt32, {rows}}))}, {},
                       {{{1}, {1}}});
  }

  // QNN's norms have 8-bit gains, so the norm gets gains of one, and a Mul applies any others.
  ValueId normalise(Builder& builder, const Node& node) {
    require_plain(node, {"epsilon"});
    const Tensor gains = source_.values[node.inputs[1]].load();
    const bool is_plain = std::ranges::all_of(gains.values<float>(), [](float gain) { return gain == 1; });
    const std::vector<uint8_t> largest(gains.values<float>().size(), UINT8_MAX);
    const ValueId ones =
        as({{1.0F / UINT8_MAX}}, builder.constant(make_tensor(DataType::kUint8, gains.shape(), largest)));
    const ValueId unit = builder.add(node.op, {lowered(node.inputs[0]), ones}, node.attributes);
    if (is_plain) return as(encoding_of(node.outputs[0]), unit);
    as(within_range(std::sqrt(static_cast<float>(largest.size()))), unit);
    return as(encoding_of(node.outputs[0]), builder.add(Op::kMul, {unit, operand(builder, gains)}));
  }

  // The result stays split into heads, for the attention that reads it.
  ValueId rope(Builder& builder, const Node& node) {
    const Node* reader = links_.sole_reader(node.outputs[0]);
    if (reader == nullptr || reader->op != Op::kCachedAttention)
      refuse("the qnn engine has RoPE only before attention");
    const PositionInputs::Columns columns = positions_.rope_columns(node);
    const int64_t heads = source_.values[node.outputs[0]].shape.back() / (2 * columns.count);
    const ValueId cosines = columns_of(builder, cosines_, columns), sines = columns_of(builder, sines_, columns);
    const ValueId pairs = split_heads(builder, lowered(node.inputs[0]), heads);
    return computed_in(encoding_of(node.outputs[0]), [&] { return rotate_halves(builder, pairs, cosines, sines); });
  }

  // Queries or keys, as RoPE leaves them if the layer has it.
  ValueId heads_of(Builder& builder, const Projection& projection, ValueId source, int64_t count) {
    if (projection.rope == nullptr && projection.norm != nullptr)
      refuse("the qnn engine has a norm of each head only before RoPE");
    return projection.rope != nullptr ? lowered(source) : split_heads(builder, lowered(source), count);
  }

  // QNN's is by erf, which is within 5e-4 of the form by tanh.
  ValueId gelu(Builder& builder, const Node& node) {
    require_plain(node, {"approximate"});
    return as(encoding_of(node.outputs[0]), builder.add(Op::kGelu, {lowered(node.inputs[0])}));
  }

  // The KV cache, with this step's own keys or values after it. The new ones are also outputs.
  ValueId extend(Builder& builder, const std::string& kind, ValueId heads, size_t axis, int64_t slots,
                 const Encoding& encoding) {
    const ValueId fresh = convert(builder, heads, encoding);
    graph_.outputs.push_back(expose(fresh, formatted("{}.{}.{}", source_.name, kind, layer_), shards_.back()));
    Shape shape = builder.shape(heads);
    shape[axis] = slots;
    const ValueId past = add_input(formatted("{}.{}", kind, layer_), shape, encoding);
    shards_.back().inputs.push_back(past);
    return builder.concat({past, fresh}, axis);
  }

  ValueId convert(Builder& builder, ValueId input, const Encoding& encoding) {
    const ValueId output = as(encoding, builder.add_reshape(input, builder.shape(input)));
    graph_.nodes.back().conversions[0] = encoding;
    return output;
  }

  ValueId times(Builder& builder, ValueId input, float factor) {
    return builder.add(Op::kMul, {input, operand(builder, make_tensor(DataType::kFloat32, {1}, std::vector{factor}))});
  }

  // QNN's Softmax truncates, so a row loses half a step for each position: a quarter of its sum at 32,768. A small
  // probability's root has bits to spare, and the Mul that squares it rounds.
  ValueId softmax(Builder& builder, ValueId scores) {
    constexpr int64_t kLongestPlainRow = 2048;
    if (builder.shape(scores).back() - tokens_ < kLongestPlainRow)
      return as(probabilities(), builder.add(Op::kSoftmax, {scores}));
    const auto down_to = [](float least) {
      return Encoding{.scales = {-least / UINT16_MAX}, .zero_point = UINT16_MAX, .bits = 16};
    };
    const ValueId log = as(down_to(-24), builder.add(Op::kLogSoftmax, {scores}));
    const ValueId root = as(probabilities(), builder.add(Op::kExp, {as(down_to(-12), times(builder, log, 0.5F))}));
    return as(probabilities(), builder.add(Op::kMul, {root, root}));
  }

  // Smoothing has folded the scale of the scores into the queries.
  ValueId attend(Builder& builder, const Node& node) {
    const AttentionLayer layer(source_, links_, node);
    if (node.attributes.real("scale", 0) != 1) refuse("the qnn engine needs unscaled scores");
    const ValueId mask = columns_of(builder, mask_, positions_.mask_columns(layer));
    ValueId queries = heads_of(builder, layer.queries, node.inputs[0], layer.heads);
    ValueId keys = lowered(node.inputs[1]);
    Encoding of_keys = cache_encoding(architecture_);
    if (has_two_key_planes(node, architecture_)) {
      // The second plane is what rounding leaves of the first, magnified. The queries' second half undoes that.
      constexpr float kGain = 128;
      of_keys.scales[0] *= 2;  // room to spare for other texts
      const Encoding fine = encoding_of(node.inputs[1]);
      keys = heads_of(builder, layer.keys, node.inputs[1], layer.kv_heads);
      const ValueId rounded = convert(builder, convert(builder, keys, of_keys), fine);
      const ValueId rest = as(fine, builder.add(Op::kSub, {keys, rounded}));
      keys = builder.concat({keys, as(fine, times(builder, rest, kGain))}, 3);
      queries = builder.concat({queries, as(encoding_of(node.inputs[0]), times(builder, queries, 1 / kGain))}, 3);
    }
    // Keys that are not yet split into heads are transposed as a matrix. With more axes, ONNX Runtime would take that
    // for a change of layout, and move it beyond the output's encoding.
    if (const Shape rows = builder.shape(keys); rows.size() == 3) keys = builder.reshape(keys, {tokens_, rows.back()});
    keys = builder.reshape(builder.swap_last_axes(keys), {1, layer.kv_heads, builder.shape(queries).back(), tokens_});
    keys = extend(builder, "keys", keys, 3, cache_slots(layer), of_keys);
    const ValueId values = extend(builder, "values", split_heads(builder, lowered(node.inputs[2]), layer.kv_heads), 2,
                                  cache_slots(layer), cache_encoding(architecture_));
    const ValueId scores = computed_in(within_range(score_range(node)), [&] {
      return builder.add(Op::kAdd, {grouped_matmul(builder, queries, keys), mask});
    });
    const ValueId weights = softmax(builder, scores);
    return computed_in(encoding_of(node.outputs[0]),
                       [&] { return merge_heads(builder, grouped_matmul(builder, weights, values)); });
  }

  const Graph& source_;
  const Links links_;
  const std::vector<size_t> starts_;
  const int64_t tokens_;
  const PositionInputs positions_;
  const Architecture& architecture_;
  Graph graph_;
  Names node_names_;
  std::map<ValueId, ValueId> lowered_;
  std::vector<Partition> shards_;
  ValueId stream_ = 0;          // the residual stream in the source graph
  Term base_{};                 // the residual stream before the recent terms
  std::optional<Term> recent_;  // their sum
  float recent_reach_ = 0;      // the sum of their ranges
  int64_t layer_ = 0;
  float widest_ = kLeastScoreRange;  // the widest score range of any layer
  ValueId cosines_ = 0;
  ValueId sines_ = 0;
  ValueId mask_ = 0;
  std::map<std::pair<ValueId, int64_t>, ValueId> slices_;  // of those three in this shard, by their first column
};

}  // namespace

std::vector<size_t> layer_starts(const Graph& model) {
  const Links links(model);
  std::vector<const Node*> products;
  for (const AttentionLayer& layer : attention_layers(model, links)) products.push_back(layer.queries.linear);
  products.push_back(links.producer(model.outputs.at(0)));
  std::vector<size_t> starts;
  for (const Node* product : products) {
    const Node* norm = links.producer(product->inputs[0], Op::kRMSNormalization);
    if (norm == nullptr) refuse("{} must read a norm of the residual stream", product->description());
    if (starts.empty() && norm != &model.nodes[1])
      refuse("{} comes between the embedding and the first layer", model.nodes[1].description());
    starts.push_back(norm - model.nodes.data());
  }
  return starts;
}

// Smoothing makes keys and values fill -1..1. With 16 bits there is headroom for other texts, but only twofold, since
// QNN drops the low 16 bits of these products' sums.
Encoding cache_encoding(const Architecture& architecture) {
  return architecture.wide_matmul ? Encoding{.scales = {2.0F / 32768}, .bits = 16, .is_signed = true}
                                  : Encoding{.scales = {1.0F / 128}, .zero_point = 128};
}

// An error in a score is the same relative error in that position's share of attention.
bool has_two_key_planes(const Node& attention, const Architecture& architecture) {
  constexpr double kMostScoreError = 1.0 / 16;
  const Encoding keys = cache_encoding(architecture);
  return keys.bits == 8 &&
         attention.attributes.real("query_length", 0) * keys.scale() / std::sqrt(12.0) > kMostScoreError;
}

ShardedGraph layers_graph(const Graph& model, const Architecture& architecture, std::span<const int64_t> ends) {
  return DecoderLowerer(model, architecture).layers(ends);
}

ShardedGraph head_graph(const Graph& model, const Architecture& architecture) {
  return DecoderLowerer(model, architecture).head();
}

}  // namespace hexane::qnn
