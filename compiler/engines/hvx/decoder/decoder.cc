#include "compiler/engines/hvx/decoder/decoder.h"

#include <numbers>

#include "compiler/engines/hvx/decoder/coarse_head.h"
#include "compiler/engines/hvx/decoder/state.h"
#include "compiler/engines/hvx/schedule.h"
#include "compiler/ir/decompositions/attention.h"
#include "compiler/ir/unsupported.h"
#include "compiler/models/transformer.h"
#include "compiler/quant/weights/matrix.h"

namespace hexane::hvx {
namespace {

using wire::kBlock;
using wire::Rows;

// What a model's methods share.
struct SharedWeights {
  int64_t most_tokens;  // of any
  Constants constants = {};
  std::map<ValueId, std::vector<wire::Matrix>> matrices = {};  // one for each band
  std::optional<CoarseHead> coarse_head = {};
  std::map<std::pair<std::vector<ValueId>, int64_t>, wire::Address> rope_tables = {};  // by inv_freq and head size
};

class DecoderLowerer {
 public:
  // Activations are quantised in groups of `group` values.
  DecoderLowerer(const Graph& graph, SharedWeights& shared, int64_t group, const Progress& progress)
      : graph_(graph), fusion_(graph), shared_(shared), tokens_(tokens_of(graph)), group_(group / kBlock) {
    for (const Node& node : graph.nodes) {
      progress("compiling", position_ + 1, graph.nodes.size());
      if (!fusion_.absorbed.contains(&node)) within(node.description(), [&] { lower(node); });
      // An observer reads a value after its node.
      if (const auto kept = kept_.find(node.outputs[0]); kept != kept_.end() && !gives_logits(node))
        lowered_.storages[kept->second.rows.start.buffer - kFirstStorage].kept_until = lowered_.calls.size() - 1;
      ++position_;
    }
  }

  void write(const Soc& soc, PackageWriter& package, index::PartitionT& entry) const {
    Partition partition = whole(graph_);
    const std::vector<ValueId> ids = describe(graph_, partition, entry);
    partition.outputs.clear();  // each step sizes its own logits
    const Addresses starts = schedule(graph_, partition, lowered_, soc, package, entry);
    for (size_t i = 0; i < ids.size(); ++i) record(ids[i], starts, *entry.values[i]);
    index::HvxProgramT& program = *entry.program.AsHvxProgram();
    program.input_bytes = wire::ceil_div(tokens_, kBlock) * wire::kVectorBytes;
    program.state_bytes = state_bytes_;
  }

 private:
  // Where a value is kept, and its quantised copy if a BlockGemm reads it.
  struct KeptValue {
    Rows rows;
    Spacing spacing;
    wire::Codes codes = {};
    bool for_logits = false;
    wire::Candidates candidates = {};
  };

  bool gives_logits(const Node& node) const { return fusion_.links.is_output(node.outputs[0]); }

  // Such a matrix is stored in strands.
  bool has_coarse_head(ValueId matrix) const { return graph_.values[matrix].weights->coarse_inputs != nullptr; }

  void lower(const Node& node) {
    // clang-format off
    switch (node.op) {
      case Op::kGather: return embed(node);
      case Op::kRMSNormalization: return normalise(node, nullptr);
      case Op::kAdd: return normalise(fusion_.norm_after(node), &node);
      case Op::kLinear: return has_coarse_head(node.inputs[1]) ? multiply_head(node) : multiply(node);
      case Op::kCachedAttention: return attend(node);
      case Op::kMul: return gate(node);
      case Op::kCausalConv: return convolve(node);
      case Op::kGatedDeltaRule: return apply_delta_rule(node);
      case Op::kReshape: return join(node, heads_.at(fusion_.joins.at(&node)), width_of(node.inputs[0]));
      default: refuse("the hvx engine has no kernel for it in a language model");
    }
    // clang-format on
  }

  void embed(const Node& node) {
    const Spacing row(width_of(node.outputs[0]));
    const KeptValue& stream = kept_[node.outputs[0]] = {allocate(row.blocks, tokens_), row};
    emit(wire::Embed{{wire::kInput, 0},
                     matrices(node.inputs[0], Spacing(graph_.values[node.inputs[0]].shape[0])).front(),
                     stream.rows,
                     has_coarse_head(node.inputs[0])});
  }

  void normalise(const Node& norm, const Node* sum) {
    const KeptValue& stream = kept_[norm.inputs[0]] = KeptValue(kept_.at((sum != nullptr ? *sum : norm).inputs[0]));
    const Node* reader = fusion_.links.sole_reader(norm.outputs[0]);
    KeptValue& result = keep_quantised(norm, stream.spacing);
    result.for_logits = reader != nullptr && gives_logits(*reader);
    wire::Residual command{stream.rows, stream.rows,  sum != nullptr,   norm_of(norm, stream.spacing),
                           result.rows, result.codes, result.for_logits};
    if (sum != nullptr) {
      const Node* post_norm = fusion_.links.producer(sum->inputs[1], Op::kRMSNormalization);
      command.term = kept_.at(post_norm != nullptr ? post_norm->inputs[0] : sum->inputs[1]).rows;
      command.normalises_term = post_norm != nullptr;
      if (post_norm != nullptr) command.term_norm = norm_of(*post_norm, stream.spacing);
    }
    emit(command);
  }

  void multiply(const Node& node) {
    const KeptValue& input = kept_.at(node.inputs[0]);
    const Spacing& outputs = fusion_.spacings.at(&node);
    const Value& bias = graph_.values[node.inputs[2]];
    wire::BlockGemm command{input.codes, {}, {}, {}, bias.weights != nullptr, input.for_logits};
    const std::vector<wire::Matrix>& bands = matrices(node.inputs[1], outputs, &input.spacing);
    const uint32_t blocks = 2 * wire::ceil_div(outputs.blocks, 2);
    command.output = input.for_logits ? Rows{{wire::kOutput, 0}, blocks} : allocate(blocks, tokens_);
    if (bias.weights) command.bias = add_row(shared_.constants, bias.load().values<float>(), outputs);
    for (const wire::Matrix& band : bands) {
      command.matrix = band;
      emit(command);
      command.first_tile += band.tiles;
    }
    kept_[node.outputs[0]] = {command.output, outputs, {}, input.for_logits};
  }

  void multiply_head(const Node& node) {
    const KeptValue& input = kept_.at(node.inputs[0]);
    const Spacing outputs(width_of(node.outputs[0]));
    const wire::Matrix head = matrices(node.inputs[1], outputs).front();
    if (!shared_.coarse_head) {
      shared_.coarse_head = add_coarse_head(shared_.constants, *quantised(node.inputs[1]),
                                            *graph_.values[node.inputs[1]].weights->coarse_inputs);
    }
    const CoarseHead& coarse = *shared_.coarse_head;
    wire::CoarseCodes codes{{}, coarse.blocks};
    codes.start = add_storage(tokens_, codes.pitch(), true);
    // A long step has room for many rows of scores, but seldom uses more than one, so they may not crowd out DMA.
    const Rows scores{add_storage(tokens_, Rows{{}, coarse.tiles}.pitch(), tokens_ >= wire::kMaxThreads), coarse.tiles};
    const Rows logits{{wire::kOutput, 0}, 2 * head.tiles};
    emit(wire::Rotate{input.rows, coarse.gains, allocate(coarse.blocks, tokens_), codes});
    emit(wire::CoarseGemm{codes, coarse.weights, coarse.exponent, scores});
    emit(wire::Shortlist{scores, coarse.candidates, logits});
    emit(wire::HeadGemm{input.codes, head, logits, coarse.candidates,
                        allocate(wire::Strands{head}.tile_bytes() / wire::kVectorBytes, wire::kMaxThreads)});
    kept_[node.outputs[0]] = {logits, outputs, {}, true, coarse.candidates};
  }

  void attend(const Node& node) {
    const AttentionLayer layer(graph_, fusion_.links, node);
    const wire::KvAppend sizes = kv_append_of(graph_, layer, shared_.most_tokens);
    wire::Heads heads = sizes.heads;
    heads.input = kept_.at(layer.queries.linear->outputs[0]).rows;
    heads.cache = allocate_state(state_bytes(sizes));
    const auto heads_for = [&](const Projection& projection) {
      heads.rope_table = rope_table_for(projection.rope, layer.head_dim, heads.capacity);
      heads.normalises = projection.norm != nullptr;
      heads.norm =
          projection.norm != nullptr ? norm_of(*projection.norm, rope_spacing(1, layer.head_dim)) : wire::Norm{};
      return heads;
    };
    emit(wire::KvAppend{heads_for(layer.keys), sizes.is_narrow, sizes.positions});

    const float given = node.attributes.real("scale", 0);
    const double scale = given != 0 ? std::numbers::log2e * given : std::numbers::log2e / std::sqrt(layer.head_dim);
    const Rows apart = allocate(2 * heads.pairs, tokens_ * heads.queries);
    // A step of few tokens has too few queries for each thread to read other heads than the rest.
    Rows partials{};
    if (tokens_ < wire::kMaxThreads) {
      constexpr uint32_t kMostInVtcm = 1 << 20;  // so that DMA has room
      const uint32_t rows = tokens_ * heads.queries * sizes.span().most_chunks;
      partials = {add_storage(rows, apart.pitch(), rows * apart.pitch() > kMostInVtcm), apart.blocks};
    }
    emit(wire::Attention{heads_for(layer.queries), to_real(scale), apart, sizes.is_narrow, partials, sizes.positions});
    join(node, apart, layer.head_dim);
  }

  void convolve(const Node& node) {
    const Fusion::Convolution& convolution = fusion_.convolutions.at(&node);
    wire::ShortConv command = short_conv_of(graph_, fusion_, node);
    command.input = kept_.at(fusion_.places.at(convolution.input).rows).rows;
    command.weights = add_taps(shared_.constants, graph_.values[node.inputs[1]].load(), convolution.channels);
    if (const Value& bias = graph_.values[node.inputs[2]]; bias.weights) {
      command.has_bias = 1;
      command.bias = add_row(shared_.constants, bias.load().values<float>(), convolution.channels);
    }
    command.slots = allocate_state(state_bytes(command));
    heads_[&node] = command.output = allocate(command.output.blocks, tokens_ * command.parts);
    emit(command);
    if (!convolution.feeds_delta_rule) join(node, command.output, command.output.blocks * kBlock);
  }

  void apply_delta_rule(const Node& node) {
    const Fusion::Delta& delta = fusion_.delta_rules.at(&node);
    wire::DeltaRule command = delta_rule_of(graph_, fusion_, node);
    command.input = heads_.at(delta.convolution);
    command.rates = kept_.at(fusion_.places.at(node.inputs[1]).rows).rows;
    command.decays =
        add_decays(shared_.constants, graph_.values[node.inputs[3]].load(), graph_.values[node.inputs[4]].load());
    command.epsilon = to_real(kDeltaRuleEpsilon);
    command.scale = to_real(1 / std::sqrt(command.key_size));
    command.norm = norm_of(*delta.norm, Spacing(width_of(delta.norm->inputs[0])));
    command.slots = allocate_state(state_bytes(command));
    heads_[&node] = command.output = allocate(command.output.blocks, tokens_ * command.value_heads);
    emit(command);
  }

  // Gives the node's output, from a row for each head of this size. The last head may be shorter.
  void join(const Node& node, Rows heads, int64_t size) {
    const int64_t width = width_of(node.outputs[0]);
    Spacing joined;
    for (int64_t first = 0; first < width; first += size) joined.add(std::min(size, width - first));
    const KeptValue& result = keep_quantised(node, joined);
    const Node* reader = fusion_.links.sole_reader(node.outputs[0]);
    emit(wire::JoinHeads{heads, static_cast<uint32_t>(wire::ceil_div(width, size)), result.rows, result.codes,
                         fusion_.gates.contains(reader)});
  }

  void gate(const Node& node) {
    const auto [activation, gates] = fusion_.gates.at(&node);
    const auto [input, first_gate] = fusion_.places.at(gates);
    const auto mixed = kept_.find(node.inputs[1]);
    const KeptValue& result =
        keep_quantised(node, mixed != kept_.end() ? mixed->second.spacing : Spacing(width_of(node.outputs[0])));
    wire::SwiGlu command{kept_.at(input).rows, result.rows, result.codes, wire::SwiGlu::kBoth, activation, first_gate};
    if (mixed != kept_.end()) command.values = mixed->second.rows;
    constexpr uint32_t kLeastToSplit = 64;  // blocks, for all threads' help to repay one more command
    if (tokens_ < wire::kMaxThreads && result.codes.blocks >= kLeastToSplit) {
      command.work = wire::SwiGlu::kMultiply;
      emit(command);
      command.work = wire::SwiGlu::kQuantise;
    }
    emit(command);
  }

  const std::vector<wire::Matrix>& matrices(ValueId id, const Spacing& outputs, const Spacing* inputs = nullptr) {
    if (shared_.matrices.contains(id)) return shared_.matrices[id];
    const LazyWeights& lazy = *graph_.values[id].weights;
    const std::shared_ptr<const QuantisedMatrix> weights = quantised(id);
    if (inputs == nullptr || inputs->runs.size() == 1)
      return shared_.matrices[id] =
                 add_matrices(shared_.constants, *weights, bands_of(lazy), outputs, has_coarse_head(id));

    // The input has gaps after heads that do not fill their blocks. So the columns are spaced out and requantised.
    const std::vector<uint32_t> places = inputs->places();
    const std::vector<float> dense = weights->dequantised(0, weights->rows, std::ssize(places));
    Tensor spaced(DataType::kFloat32, {weights->rows, inputs->blocks * kBlock});
    for (size_t i = 0; i < dense.size(); ++i)
      spaced.values<float>()[i / places.size() * spaced.shape()[1] + places[i % places.size()]] = dense[i];
    const QuantisedMatrix rounded = quantise_matrix(spaced, {8, WeightFormat::Scales::kBlock});
    return shared_.matrices[id] = add_matrices(shared_.constants, rounded, {{rounded.rows, {8}}}, outputs);
  }

  // Rounding a head takes seconds, so one that the coarse head needs too is kept until then.
  std::shared_ptr<const QuantisedMatrix> quantised(ValueId id) {
    if (!has_coarse_head(id)) return graph_.values[id].weights->quantised();
    if (!head_) head_ = graph_.values[id].weights->quantised();
    return head_;
  }

  wire::Norm norm_of(const Node& node, const Spacing& spacing) const {
    const Tensor gains = graph_.values[node.inputs[1]].load();
    return {add_row(shared_.constants, gains.values<float>(), spacing),
            to_real(1.0 / static_cast<double>(gains.shape()[0])), to_real(node.attributes.real("epsilon", 1e-5F))};
  }

  // A layer without RoPE has frequencies of zero.
  wire::Address rope_table_for(const Node* rope, int64_t head_dim, uint32_t positions) {
    const std::vector ids =
        rope != nullptr ? std::vector(rope->inputs.begin() + 1, rope->inputs.end()) : std::vector<ValueId>();
    const auto [entry, is_new] = shared_.rope_tables.try_emplace({ids, head_dim});
    if (!is_new) return entry->second;
    std::vector inv_freqs = map_to_vector(ids, [&](ValueId id) { return graph_.values[id].load(); });
    if (ids.empty()) inv_freqs.emplace_back(DataType::kFloat32, Shape{head_dim / 2});
    return entry->second = add_rope_tables(shared_.constants, inv_freqs, positions);
  }

  wire::Address add_storage(uint32_t lines, uint32_t pitch, bool in_ddr) {
    lowered_.storages.push_back({.lines = lines, .pitch = pitch, .in_ddr = in_ddr});
    return {static_cast<uint32_t>(kFirstStorage + lowered_.storages.size() - 1), 0};
  }

  Rows allocate(uint32_t blocks, uint32_t rows) { return {add_storage(rows, Rows{{}, blocks}.pitch(), false), blocks}; }

  // BlockGemm reads the quantised copy by scalar loads, which are slow from VTCM, so the copy is in DDR.
  KeptValue& keep_quantised(const Node& node, const Spacing& spacing) {
    wire::Codes codes{{}, spacing.blocks, group_};
    codes.start = add_storage(tokens_, codes.pitch(), true);
    return kept_[node.outputs[0]] = {allocate(spacing.blocks, tokens_), spacing, codes};
  }

  wire::Address allocate_state(uint64_t bytes) {
    if (state_bytes_.empty() || state_bytes_.back() + bytes > wire::kMaxBufferBytes) state_bytes_.push_back(0);
    return {static_cast<uint32_t>(wire::kFirstState + state_bytes_.size() - 1),
            std::exchange(state_bytes_.back(), state_bytes_.back() + bytes)};
  }

  int64_t width_of(ValueId id) const { return graph_.values[id].shape.back(); }
  void emit(const auto& command) { lowered_.calls.push_back({position_, wire::Command::from(command)}); }

  void record(ValueId id, const Addresses& starts, index::ValueT& value) const {
    if (const auto found = shared_.matrices.find(id); found != shared_.matrices.end()) {
      const wire::Matrix& packed = found->second.front();
      value.bits = static_cast<int>(wire::Matrix::bits(packed.format));
      value.scales = {std::ldexp(1.0F, packed.exponent)};
      value.placement = std::make_unique<index::Placement>(packed.start.buffer, packed.start.offset, 0, 0, 0);
    }
    if (!kept_.contains(id)) return;
    const KeptValue& kept = kept_.at(id);
    const wire::Address start = resolved(starts, kept.rows.start);
    value.rows = std::make_unique<index::RowsT>();
    value.rows->buffer = start.buffer;
    value.rows->offset = start.offset;
    value.rows->blocks = kept.rows.blocks;
    value.rows->for_logits = kept.for_logits;
    value.rows->candidates = kept.candidates.count;
    for (const auto [first, length] : kept.spacing.runs) value.rows->runs.emplace_back(first, length);
  }

  const Graph& graph_;
  const Fusion fusion_;
  SharedWeights& shared_;
  const uint32_t tokens_;
  const uint32_t group_;
  size_t position_ = 0;
  Lowered lowered_;
  std::vector<uint32_t> state_bytes_;
  std::map<ValueId, KeptValue> kept_;
  std::map<const Node*, Rows> heads_;  // the results that have a row for each head
  std::shared_ptr<const QuantisedMatrix> head_;
};

}  // namespace

void compile_decoder(const Job& job, PackageWriter& package) {
  const Graph& largest = *std::ranges::max_element(job.quantised, {}, tokens_of);
  SharedWeights shared{tokens_of(largest)};
  for (const auto& [soc, target] : job.targets) target.window_slots = window_slots(largest);
  for (const Graph& graph : job.quantised) {
    const DecoderLowerer lowerer(graph, shared, *job.options.group, job.options.progress);
    for (const auto& [soc, target] : job.targets) lowerer.write(soc, package, append(append(target.plans).partitions));
  }
  std::move(shared.constants).store(package, job.targets);
}

}  // namespace hexane::hvx
