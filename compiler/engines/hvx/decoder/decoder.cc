#include "compiler/engines/hvx/decoder/decoder.h"

#include <numbers>
#include <numeric>

#include "compiler/engines/engine.h"
#include "compiler/quant/weights/blocks.h"
#include "dsp/wire/program.h"
#include "runtime/base/error.h"

namespace hexane::hvx {

using wire::Address;
using wire::kBlock;
using wire::Rows;

namespace {

// A DSP process has about 3 GB of addresses, and its code, heap and activations need some.
constexpr uint64_t kMostMapped = uint64_t{11} << 28;

wire::Heads common_heads(const DecoderConfig& config, int64_t context) {
  wire::Heads heads{};
  heads.queries = config.heads;
  heads.keys = config.kv_heads;
  heads.pairs = wire::ceil_div(config.head_size / 2, kBlock);
  heads.capacity = wire::ceil_div(context, kBlock) * kBlock;
  return heads;
}

uint64_t kv_cache_bytes(const wire::Heads& heads) {
  return uint64_t{heads.keys} * heads.head_words() * sizeof(int32_t);
}

}  // namespace

bool can_map(const DecoderConfig& config, const DecoderWeights& weights, int64_t context) {
  const uint64_t layer_bytes = kv_cache_bytes(common_heads(config, context));
  return weights.bytes() + layer_bytes * config.layers <= kMostMapped && layer_bytes <= wire::kMaxBufferBytes / 4;
}

// A command does the work of several nodes, and belongs to the last of them whose value it keeps, or else the first.
class DecoderLowerer {
 public:
  DecoderLowerer(DecoderCompiler& compiler, const Decoder& decoder, uint64_t vtcm_bytes)
      : compiler_(compiler),
        decoder_(decoder),
        config_(decoder.config()),
        graph_(decoder.graph()),
        tokens_(graph_.values[graph_.inputs[0]].shape[1]),
        pairs_(compiler.heads_.pairs) {
    const uint32_t widest = std::max({width_.blocks(), hidden_.blocks(), joined().blocks()});
    codes_ = {allocate(wire::Codes{{}, widest, 1}.pitch(), 0), 0, compiler.group_};
    stream_ = {allocate(Rows{{}, width_.blocks()}.pitch(), vtcm_bytes), width_.blocks()};
    // Products write one buffer and all else the other, but for the joined heads, which are made from the other.
    const uint32_t outputs = std::max({width_.blocks() + 1, 2 * hidden_.blocks(), all_heads().blocks()});
    products_ = allocate(Rows{{}, outputs}.pitch(), vtcm_bytes);
    others_ = allocate(std::max<uint64_t>(Rows{{}, widest}.pitch(), config_.heads * Rows{{}, 2 * pairs_}.pitch()),
                       vtcm_bytes);
  }

  void lower(PackageWriter& package, index::PartitionT& partition, const Progress& progress) {
    const std::vector<ValueId> ids = describe(graph_, whole(graph_), partition);
    for (size_t position = 0; position < graph_.nodes.size(); ++position) {
      progress("compiling", position + 1, graph_.nodes.size());
      within(graph_.nodes[position].description(), [&] { lower(position); });
      partition.nodes[position]->commands_end = commands_.size();
    }
    for (size_t i = 0; i < ids.size(); ++i) record(ids[i], *partition.values[i]);

    const Bytes commands = bytes_of(commands_);
    program_.commands = package.add_blob({commands.begin(), commands.end()});
    program_.input_bytes = wire::ceil_div(tokens_, kBlock) * wire::kVectorBytes;
    program_.state_bytes = compiler_.state_bytes_;
    partition.program.Set(std::move(program_));
  }

 private:
  struct Kept {
    Rows rows;
    Spacing spacing;
    bool for_logits;
  };

  void lower(size_t position) {
    const Node& node = graph_.nodes[position];
    const Op op = node.op;
    const Op next = position + 1 < graph_.nodes.size() ? graph_.nodes[position + 1].op : Op::kOpaque;
    if (op == Op::kGather) return embed(node);
    if (op == Op::kLinear) return multiply(node, next);
    if (op == Op::kAdd) return normalise(graph_.nodes[position + 1], &node);
    if (op == Op::kRMSNormalization && position == 1) return normalise(node, nullptr);
    if (op == Op::kAttention) return attend(node);
    if (op == Op::kMul && next == Op::kLinear) return gate(node);
  }

  void embed(const Node& node) {
    emit(wire::Embed{{wire::kInput, 0}, matrix(node.inputs[0], Spacing(config_.vocabulary)), stream_});
    keep(node, stream_, width_);
  }

  void normalise(const Node& norm, const Node* sum) {
    for_logits_ = &norm == &graph_.nodes.end()[-2];
    const Rows normalised{others_, width_.blocks()};
    codes_.blocks = width_.blocks();
    emit(wire::Residual{stream_, sum != nullptr ? kept_.at(sum->inputs[1]).rows : stream_, sum != nullptr,
                        norm_of(norm, width_), normalised, codes_, for_logits_});
    if (sum != nullptr) kept_.emplace(sum->outputs[0], Kept{stream_, width_, false});
    keep(norm, normalised, width_);
  }

  void multiply(const Node& node, Op next) {
    const size_t parts = decoder_.weights().at(node.inputs[1]).size();
    Spacing outputs = next != Op::kSplit ? Spacing(graph_.values[node.outputs[0]].shape.back())
                      : parts == 3       ? all_heads()
                                         : hidden_;
    if (next == Op::kSplit && parts == 2) outputs.add(config_.hidden);
    wire::BlockProduct command{codes_,
                               matrix(node.inputs[1], outputs, producer(node.inputs[0]).op == Op::kAttention),
                               {},
                               {},
                               decoder_.weights().contains(node.inputs[2]),
                               for_logits_};
    command.output = {for_logits_ ? Address{wire::kOutput, 0} : products_, 2 * command.matrix.tiles};
    if (command.has_bias != 0)
      command.bias = add_row(compiler_.constants_, decoder_.load(node.inputs[2]).values<float>(), outputs);
    emit(command);
    keep(node, command.output, outputs);
  }

  void attend(const Node& node) {
    wire::Heads heads = compiler_.heads_;
    heads.input = {products_, all_heads().blocks()};
    heads.cache = compiler_.caches_.at(layer_++);
    const auto turning = [&](ValueId turned) {
      const Node& before = producer(producer(turned).inputs[0]);
      heads.normalises = before.op == Op::kReshape;
      heads.norm = heads.normalises != 0 ? norm_of(producer(before.inputs[0]), turned_heads(1)) : wire::Norm{};
      return heads;
    };
    emit(wire::Remember{turning(node.inputs[1])});
    const Rows apart{others_, 2 * pairs_};
    emit(wire::Attend{turning(node.inputs[0]), to_real(std::numbers::log2e / std::sqrt(config_.head_size)), apart});
    const Rows together{products_, codes_.blocks = joined().blocks()};
    emit(wire::Join{apart, heads.queries, together, codes_});
    keep(node, together, joined());
  }

  void gate(const Node& node) {
    const Rows gated{others_, codes_.blocks = hidden_.blocks()};
    const Rows input{products_, 2 * hidden_.blocks()};
    const bool splits = tokens_ < wire::kMaxThreads;
    if (splits) emit(wire::Gate{input, gated, codes_, wire::Gate::kMultiply});
    emit(wire::Gate{input, gated, codes_, splits ? wire::Gate::kQuantise : wire::Gate::kBoth});
    keep(node, gated, hidden_);
  }

  Spacing turned_heads(int64_t count) const {
    Spacing spacing;
    for (int64_t half = 0; half < 2 * count; ++half) spacing.add(config_.head_size / 2);
    return spacing;
  }

  Spacing all_heads() const {
    Spacing spacing = turned_heads(config_.heads + config_.kv_heads);
    for (int64_t head = 0; head < config_.kv_heads; ++head) spacing.add(config_.head_size, 2 * pairs_);
    return spacing;
  }

  Spacing joined() const {
    Spacing spacing;
    for (int64_t head = 0; head < config_.heads; ++head) spacing.add(config_.head_size);
    return spacing;
  }

  wire::Matrix matrix(ValueId id, const Spacing& outputs, bool reads_heads = false) {
    if (const auto found = compiler_.matrices_.find(id); found != compiler_.matrices_.end()) return found->second;
    BlockMatrix weights = compiler_.weights_.take(id);
    // Heads that do not fill their blocks would share scales.
    if (reads_heads && config_.head_size % kBlock != 0) {
      const std::vector<uint32_t> places = joined().places();
      const std::vector<float> dense = to_floats(weights, std::ssize(places));
      const size_t columns = joined().blocks() * kBlock;
      std::vector<float> spaced(weights.rows * columns);
      for (size_t i = 0; i < dense.size(); ++i)
        spaced[i / places.size() * columns + places[i % places.size()]] = dense[i];
      weights = to_blocks(spaced, columns, 8);
    }
    return compiler_.matrices_[id] = add_matrix(compiler_.constants_, weights, outputs);
  }

  wire::Norm norm_of(const Node& node, const Spacing& spacing) const {
    const Tensor gains = decoder_.load(node.inputs[1]);
    return {add_row(compiler_.constants_, gains.values<float>(), spacing),
            to_real(1.0 / static_cast<double>(gains.shape()[0])), to_real(config_.epsilon)};
  }

  // For every token, in VTCM if that has the room.
  Address allocate(uint64_t pitch, uint64_t vtcm_bytes) {
    const bool is_near = program_.vtcm_bytes + pitch * tokens_ <= vtcm_bytes;
    uint32_t& used = is_near ? program_.vtcm_bytes : program_.spill_bytes;
    if (used + pitch * tokens_ > wire::kMaxBufferBytes)
      fail(Code::kUsage, "the activations of {} tokens take over 1 GB; lower --prefill-ar-len", tokens_);
    return {is_near ? wire::kVtcm : wire::kSpill, std::exchange(used, used + pitch * tokens_)};
  }

  const Node& producer(ValueId id) const {
    return *std::ranges::find_if(graph_.nodes,
                                 [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; });
  }

  void emit(const auto& command) { commands_.push_back(wire::Command::from(command)); }

  void keep(const Node& node, Rows rows, const Spacing& spacing) {
    kept_.emplace(node.outputs[0], Kept{rows, spacing, for_logits_});
  }

  void record(ValueId id, index::ValueT& value) const {
    if (const auto found = compiler_.matrices_.find(id); found != compiler_.matrices_.end()) {
      const wire::Matrix& packed = found->second;
      value.type = static_cast<int>(DataType::kInt8);
      value.bits = static_cast<int>(packed.bits);
      value.scales = {std::ldexp(1.0F, packed.exponent)};
      value.placement = std::make_unique<index::Placement>(packed.start.buffer, packed.start.offset, 0, 0, 0);
    }
    if (!kept_.contains(id)) return;
    const auto& [rows, spacing, for_logits] = kept_.at(id);
    value.rows = std::make_unique<index::RowsT>();
    value.rows->buffer = rows.start.buffer;
    value.rows->offset = rows.start.offset;
    value.rows->blocks = rows.blocks;
    value.rows->for_logits = for_logits;
    for (const auto [start, length] : spacing.runs()) value.rows->runs.emplace_back(start, length);
  }

  DecoderCompiler& compiler_;
  const Decoder& decoder_;
  const DecoderConfig& config_;
  const Graph& graph_;
  const uint32_t tokens_;
  const uint32_t pairs_;
  const Spacing width_{config_.width};
  const Spacing hidden_{config_.hidden};
  index::HvxProgramT program_;
  wire::Codes codes_{};  // in DDR, since products read them by scalar loads
  Rows stream_{};
  Address products_{};
  Address others_{};
  size_t layer_ = 0;
  bool for_logits_ = false;
  std::vector<wire::Command> commands_;
  std::map<ValueId, Kept> kept_;
};

DecoderCompiler::DecoderCompiler(const Decoder& decoder, DecoderWeights& weights, int64_t context, int64_t group)
    : weights_(weights), group_(group / kBlock), heads_(common_heads(decoder.config(), context)) {
  const DecoderConfig& config = decoder.config();
  if (config.heads * wire::ceil_div(config.head_size, kBlock) > wire::kMaxBlocks)
    fail("its heads have over {} elements together", wire::kMaxBlocks * kBlock);

  const uint64_t layer_bytes = kv_cache_bytes(heads_);
  if (!can_map(config, weights, context)) {
    fail("its weights take {} and a cache of {} tokens {}, but the DSP can map {}; use {}",
         format_bytes(weights.bytes()), context, format_bytes(layer_bytes * config.layers), format_bytes(kMostMapped),
         weights.bytes() < kMostMapped ? "a lower --max-seq-len"
         : weights.bits() == 8         ? "--quant q4"
                                       : "a smaller model");
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (state_bytes_.empty() || state_bytes_.back() + layer_bytes > wire::kMaxBufferBytes) state_bytes_.push_back(0);
    caches_.push_back({static_cast<uint32_t>(wire::kFirstState + state_bytes_.size() - 1), state_bytes_.back()});
    state_bytes_.back() += layer_bytes;
  }
  heads_.turns = add_turns(constants_, config.frequencies, heads_.capacity);
}

void DecoderCompiler::add_plan(const Decoder& method, PackageWriter& package, index::TargetT& target,
                               const Progress& progress) {
  index::PartitionT& partition = append(append(target.plans).partitions);
  DecoderLowerer(*this, method, static_cast<uint64_t>(target.vtcm_mb) << 20).lower(package, partition, progress);
}

void DecoderCompiler::store_weights(PackageWriter& package) && {
  const std::vector<uint32_t> blobs = std::move(constants_).store(package);
  for (const auto& target : package.index().targets) finish_target(*target, blobs);
}

}  // namespace hexane::hvx
