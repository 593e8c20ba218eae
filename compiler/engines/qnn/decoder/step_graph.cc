#include "compiler/engines/qnn/decoder/step_graph.h"

#include <numeric>

#include "compiler/engines/qnn/sums.h"
#include "compiler/ir/builder.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/quantisation.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {
namespace {

constexpr int kZero = 32768;
constexpr float kLeastScoreRange = 32;

class StepLowerer {
 public:
  StepLowerer(std::string method, const Decoder& decoder, const StaticDecoder& weights,
              const Architecture& architecture)
      : method_(std::move(method)),
        decoder_(decoder),
        source_(decoder.graph()),
        config_(decoder.config()),
        tokens_(decoder.tokens()),
        weights_(weights),
        architecture_(architecture) {}

  StepGraph layers(int64_t context, std::span<const int64_t> ends) && {
    past_ = context - 1;  // nothing reads the last position's key after its own step
    graph_.inputs = {start_stream(0)};
    const Shape turns{1, 1, tokens_, config_.head_size / 2};
    cosines_ = add_input(method_ + ".cosines", turns, within_range(1));
    sines_ = add_input(method_ + ".sines", turns, within_range(1));
    for (const Node& node : source_.nodes) widest_ = std::max(widest_, weights_.score_range(node.outputs[0]));
    mask_ = add_input(method_ + ".mask", {1, 1, tokens_, past_ + tokens_}, within_range(4 * widest_));

    for (ValueId stream = graph_.inputs[0]; const int64_t end : ends) {
      shards_.push_back({true, {}, {stream, cosines_, sines_, mask_}});
      for (; layer_ < end; ++layer_) lower(decoder_.layer_start(layer_), decoder_.layer_start(layer_ + 1));
      stream = expose(lowered_.at(stream_before(end)), formatted("{}.stream.{}", method_, end), shards_.back());
      if (end == ends.back()) graph_.outputs.push_back(stream);
    }
    return finish();
  }

  StepGraph head() && {
    shards_.push_back({true, {}, {start_stream(config_.layers)}});
    lower(decoder_.layer_start(config_.layers), source_.nodes.size());
    graph_.outputs = {expose(lowered_.at(source_.outputs[0]), "logits", shards_.back())};
    return finish();
  }

 private:
  // A part of the residual stream, and the shard that has it.
  struct Term {
    ValueId id;
    size_t shard;
  };

  ValueId stream_before(int64_t layer) const { return source_.nodes[decoder_.layer_start(layer)].inputs[0]; }

  ValueId start_stream(int64_t layer) {
    const ValueId stream = stream_before(layer);
    return lowered_[stream] =
               add_input(formatted("{}.stream.{}", method_, layer), source_.values[stream].shape, encoding_of(stream));
  }

  ValueId add_input(std::string name, Shape shape, Encoding encoding) {
    Value value{{std::move(name), DataType::kFloat32, std::move(shape)}, {}, std::move(encoding)};
    value.stays_quantised = true;
    return graph_.inputs.emplace_back(graph_.add_value(std::move(value)));
  }

  ValueId expose(ValueId id, std::string name, Piece& shard) {
    graph_.values[id].name = std::move(name);
    graph_.values[id].stays_quantised = true;
    return shard.outputs.emplace_back(id);
  }

  StepGraph finish() {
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
      if (node.op == Op::kLinear) {
        project(builder, node, position);
      } else if (node.op != Op::kSplit) {
        lowered_[node.outputs[0]] = lower(builder, node);
      }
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

  ValueId lower(Builder& builder, const Node& node) {
    const Op op = node.op;
    const ValueId input = lowered_.at(node.inputs[0]);
    const Encoding result = encoding_of(node.outputs[0]);
    if (op == Op::kReshape) return builder.reshape(input, source_.values[node.outputs[0]].shape);
    if (op == Op::kSigmoid) return as(shares(), builder.add(op, {input}));
    if (op == Op::kRMSNormalization) return normalise(builder, node);
    if (op == Op::kRotaryEmbedding) return turn(builder, input, turned_range(node.outputs[0]));
    if (op == Op::kAttention) return attend(builder, node);
    if (op == Op::kAdd) return accumulate(builder, node);
    return as(result, builder.add(op, {input, lowered_.at(node.inputs[1])}));
  }

  // A few tokens' outliers make the residual stream's steps coarse. Small terms are summed apart, in finer steps, and
  // added afresh to the stream as it was before them, so that each layer's rounding of it is not handed on to the next.
  ValueId accumulate(Builder& builder, const Node& node) {
    const Encoding result = encoding_of(node.outputs[0]);
    const size_t shard = shards_.size() - 1;
    const ValueId stream = lowered_.at(node.inputs[0]);
    ValueId term = lowered_.at(node.inputs[1]);
    recent_reach_ += weights_.range(node.inputs[1]);
    if (recent_reach_ > weights_.range(node.outputs[0]) / 4) {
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

  // Makes it an input of this shard, if an earlier one has it.
  ValueId fetch(const Term& term) {
    Piece& shard = shards_.back();
    if (&shards_[term.shard] == &shard || std::ranges::count(shard.inputs, term.id) > 0) return term.id;
    if (!graph_.values[term.id].stays_quantised)
      expose(term.id, formatted("{}.term.{}", method_, term.id), shards_[term.shard]);
    return shard.inputs.emplace_back(term.id);
  }

  Encoding encoding_of(ValueId source) const { return within_range(weights_.range(source)); }

  // Softmax and sigmoid have this one whatever they are told.
  static Encoding shares() { return {.scales = {0x1p-16F}, .bits = 16}; }

  // Twice what the scores span, so that a masked one saturates far below any other. All layers add the same mask, and
  // QNN fails if its steps are thousands of times theirs.
  float score_range(ValueId attention) const {
    return 2 * std::max({weights_.score_range(attention), widest_ / 64, kLeastScoreRange});
  }

  // Finer steps would make the multiplier of the scores wrap round.
  Encoding turned_range(ValueId source) const {
    return within_range(std::max(weights_.range(source), widest_ / 0x1p13F));
  }

  ValueId as(Encoding encoding, ValueId id) {
    graph_.values[id].encoding = std::move(encoding);
    return id;
  }

  ValueId operand(Builder& builder, const Tensor& real) {
    const auto [low, high] = std::ranges::minmax(real.values<float>());
    const Encoding encoding = within_range(std::max({-low, high, 1e-20F}) * 1.001F);
    Tensor stored(DataType::kUint16, real.shape());
    std::ranges::transform(real.values<float>(), stored.values<uint16_t>().begin(),
                           [&](float x) { return quantise_to<uint16_t>(x, encoding.scale(), kZero); });
    return as(encoding, builder.constant(std::move(stored)));
  }

  // A real Transpose even for one token, since ONNX Runtime cancels those against the ones that it adds for QNN.
  static ValueId reorder(Builder& builder, ValueId input, const Shape& order) {
    return builder.add(Op::kTranspose, {input}, {{"perm", order}});
  }

  // A 1x1 convolution for each of the stacked matrices, which then has a range of its own. Biases are added after,
  // since those of some keys would overflow a sum.
  void project(Builder& builder, const Node& node, size_t position) {
    const Value& matrix = weights_.matrix(node.inputs[1]);
    const std::vector<Decoder::Part>& parts = decoder_.weights().at(node.inputs[1]);
    const int64_t columns = matrix.shape[1];
    const ValueId input =
        reorder(builder, builder.reshape(lowered_.at(node.inputs[0]), {1, 1, tokens_, columns}), {0, 3, 1, 2});
    const bool has_bias = decoder_.weights().contains(node.inputs[2]);
    for (int64_t first = 0, part = 0; part < std::ssize(parts); first += parts[part++].rows) {
      const int64_t rows = parts[part].rows;
      const ValueId output = (parts.size() > 1 ? source_.nodes[position + 1] : node).outputs[part];
      const float range = weights_.range(output) * (has_bias ? 2 : 1);
      const auto term = [&](int64_t row, float reach) {
        return as(within_range(reach), convolve(builder, input, matrix, row, rows, lowered_.at(node.inputs[0])));
      };
      ValueId product = term(first, range);
      if (weights_.has_two_terms(node.inputs[1]))
        product = as(within_range(range), builder.add(Op::kAdd, {product, term(rows, range / 16)}));
      lowered_[output] = builder.reshape(reorder(builder, product, {0, 2, 3, 1}), {1, tokens_, rows});
      if (!has_bias) continue;
      const Tensor biases = decoder_.load(node.inputs[2]);
      const Tensor own(DataType::kFloat32, {rows}, bytes_of(biases.values<float>().subspan(first, rows)));
      lowered_[output] = as(encoding_of(output), builder.add(Op::kAdd, {lowered_[output], operand(builder, own)}));
    }
  }

  ValueId convolve(Builder& builder, ValueId input, const Value& matrix, int64_t first, int64_t rows, ValueId like) {
    const int64_t columns = matrix.shape[1];
    Encoding encoding = *matrix.encoding;
    const int64_t blocks = std::ssize(encoding.scales) / matrix.shape[0];
    encoding.scales.assign(&matrix.encoding->scales[first * blocks],
                           &matrix.encoding->scales[first * blocks] + rows * blocks);
    Encoding sums{.scales = {}, .bits = 32, .is_signed = true};
    for (int64_t row = 0; row < rows; ++row)
      sums.scales.push_back(encoding.scales[row * blocks] * graph_.values[like].encoding->scale());
    const Bytes steps = matrix.constant->bytes().subspan(first * columns, rows * columns);
    return builder.add(Op::kConv,
                       {input, as(encoding, builder.constant({DataType::kInt8, {rows, columns, 1, 1}, steps})),
                        as(sums, builder.constant({DataType::kInt32, {rows}}))},
                       {{"group", int64_t{1}}}, {{{1}, {1}}});
  }

  // QNN's gains have 8 bits, so any but ones follow the norm.
  ValueId normalise(Builder& builder, const Node& node) {
    const Tensor gains = decoder_.load(node.inputs[1]);
    const bool is_plain = std::ranges::all_of(gains.values<float>(), [](float gain) { return gain == 1; });
    const std::vector<uint8_t> largest(gains.values<float>().size(), UINT8_MAX);
    const ValueId ones =
        as({{1.0F / UINT8_MAX}}, builder.constant(make_tensor(DataType::kUint8, gains.shape(), largest)));
    const ValueId input = lowered_.at(node.inputs[0]);
    const ValueId unit = builder.add(node.op, {input, ones}, node.attributes);
    if (is_plain) return as(encoding_of(node.outputs[0]), unit);
    as(within_range(std::sqrt(static_cast<float>(largest.size()))), unit);
    return as(encoding_of(node.outputs[0]), builder.add(Op::kMul, {unit, operand(builder, gains)}));
  }

  // To [1, heads, tokens, head size].
  ValueId by_head(Builder& builder, ValueId rows) const {
    const int64_t heads = builder.shape(rows).back() / config_.head_size;
    return builder.transpose(builder.reshape(rows, {1, tokens_, heads, config_.head_size}), {0, 2, 1, 3});
  }

  // It leaves its result by head.
  ValueId turn(Builder& builder, ValueId rows, const Encoding& result) {
    const int64_t half = config_.head_size / 2;
    const ValueId heads = by_head(builder, rows);
    const ValueId low = builder.slice(heads, 3, 0, half);
    const ValueId high = builder.slice(heads, 3, half, half);
    const auto combine = [&](Op op, ValueId first, ValueId second) {
      const ValueId along = as(result, builder.add(Op::kMul, {first, cosines_}));
      return as(result, builder.add(op, {along, as(result, builder.add(Op::kMul, {second, sines_}))}));
    };
    return builder.concat({combine(Op::kSub, low, high), combine(Op::kAdd, high, low)}, 3);
  }

  // The cache, with this step's own after it. Those also leave the graph.
  ValueId extend(Builder& builder, const std::string& kind, ValueId heads, size_t axis, const Encoding& encoding) {
    const ValueId fresh = convert(builder, heads, encoding);
    graph_.outputs.push_back(expose(fresh, formatted("{}.{}.{}", method_, kind, layer_), shards_.back()));
    Shape shape = builder.shape(heads);
    shape[axis] = past_;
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
  // share's root has bits to spare, and the Mul that squares it rounds.
  ValueId softmax(Builder& builder, ValueId scores) {
    constexpr int64_t kLongestPlainRow = 2048;
    if (past_ < kLongestPlainRow) return as(shares(), builder.add(Op::kSoftmax, {scores}));
    const auto down_to = [](float least) {
      return Encoding{.scales = {-least / UINT16_MAX}, .zero_point = UINT16_MAX, .bits = 16};
    };
    const ValueId log = as(down_to(-24), builder.add(Op::kLogSoftmax, {scores}));
    const ValueId root = as(shares(), builder.add(Op::kExp, {as(down_to(-12), times(builder, log, 0.5F))}));
    return as(shares(), builder.add(Op::kMul, {root, root}));
  }

  // The query heads that share a key head are rows of one product, so that the cache is never repeated (GQA).
  ValueId attend(Builder& builder, const Node& node) {
    ValueId queries = lowered_.at(node.inputs[0]);
    ValueId keys = lowered_.at(node.inputs[1]);
    Encoding of_keys = cache_encoding(architecture_);
    if (has_two_key_planes(weights_, node.outputs[0], architecture_)) {
      // The second plane is what rounding leaves of the first, magnified. The queries' second half undoes that.
      constexpr float kGain = 128;
      of_keys.scales[0] *= 2;  // room to spare for other texts
      const Encoding fine = turned_range(node.inputs[1]);
      const ValueId rounded = convert(builder, convert(builder, keys, of_keys), fine);
      const ValueId rest = as(fine, builder.add(Op::kSub, {keys, rounded}));
      keys = builder.concat({keys, as(fine, times(builder, rest, kGain))}, 3);
      queries = builder.concat({queries, as(turned_range(node.inputs[0]), times(builder, queries, 1 / kGain))}, 3);
    }
    keys = extend(builder, "keys", builder.swap_last_axes(keys), 3, of_keys);
    const ValueId values =
        extend(builder, "values", by_head(builder, lowered_.at(node.inputs[2])), 2, cache_encoding(architecture_));
    const auto reshape = [&](ValueId id, int64_t heads) {
      return builder.reshape(id, {1, heads, config_.heads / heads * tokens_, builder.shape(id)[3]});
    };
    const Encoding wide = within_range(score_range(node.outputs[0]));
    const ValueId scores = as(wide, builder.matmul(reshape(queries, config_.kv_heads), keys));
    const ValueId masked = as(wide, builder.add(Op::kAdd, {reshape(scores, config_.heads), mask_}));
    const ValueId weights = softmax(builder, masked);
    const ValueId mixed = as(encoding_of(node.outputs[0]), builder.matmul(reshape(weights, config_.kv_heads), values));
    return builder.reshape(builder.transpose(reshape(mixed, config_.heads), {0, 2, 1, 3}),
                           source_.values[node.outputs[0]].shape);
  }

  const std::string method_;
  const Decoder& decoder_;
  const Graph& source_;
  const DecoderConfig& config_;
  const int64_t tokens_;
  const StaticDecoder& weights_;
  const Architecture& architecture_;
  Graph graph_;
  Names node_names_;
  std::map<ValueId, ValueId> lowered_;
  std::vector<Piece> shards_;
  Term base_{};                 // the residual stream before the recent terms
  std::optional<Term> recent_;  // their sum
  float recent_reach_ = 0;      // the sum of their ranges
  int64_t layer_ = 0;
  int64_t past_ = 0;
  float widest_ = kLeastScoreRange;  // of all layers' scores
  ValueId cosines_ = 0;
  ValueId sines_ = 0;
  ValueId mask_ = 0;
};

}  // namespace

Encoding within_range(float range) { return {.scales = {range / kZero}, .zero_point = kZero, .bits = 16}; }

// Taming has them fill -1..1. With 16 bits there is room to spare for other texts, but no more than they come with: QNN
// drops the low 16 bits of these products' sums.
Encoding cache_encoding(const Architecture& architecture) {
  return architecture.wide_matmul ? Encoding{.scales = {2.0F / kZero}, .bits = 16, .is_signed = true}
                                  : Encoding{.scales = {1.0F / 128}, .zero_point = 128};
}

// An error in a score is the same relative error in that position's share of attention.
bool has_two_key_planes(const StaticDecoder& weights, ValueId attention, const Architecture& architecture) {
  constexpr double kMostScoreError = 1.0 / 16;
  const Encoding keys = cache_encoding(architecture);
  return keys.bits == 8 && weights.query_length(attention) * keys.scale() / std::sqrt(12.0) > kMostScoreError;
}

StepGraph layers_graph(const std::string& method, const Decoder& decoder, const StaticDecoder& weights,
                       const Architecture& architecture, int64_t context, std::span<const int64_t> ends) {
  return StepLowerer(method, decoder, weights, architecture).layers(context, ends);
}

StepGraph head_graph(const Decoder& decoder, const StaticDecoder& weights, const Architecture& architecture) {
  return StepLowerer("head", decoder, weights, architecture).head();
}

}  // namespace hexane::qnn
