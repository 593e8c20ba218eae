#include "compiler/engines/qnn/decoder/decoder.h"

#include <set>

#include "compiler/engines/qnn/compiler.h"
#include "compiler/engines/qnn/decoder/step_graph.h"
#include "compiler/engines/qnn/plugin/backend.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/import/onnx/onnx.h"
#include "runtime/base/error.h"

namespace hexane::qnn {
namespace {

// Reading the head's weights takes far longer than these rows' arithmetic. A prompt needs the logits of only one token,
// so the head is a graph of its own, which also serves every method.
constexpr int64_t kHeadRows = 8;

// Of weights and cache. A graph can be refused at 2 GiB, and a driver may not map even that in one piece.
constexpr uint64_t kMostShardBytes = 1 << 30;

// 4-bit weights count in full, since QNN's compiler and ONNX Runtime hold them as bytes.
uint64_t layer_weight_bytes(const DecoderConfig& config) {
  return config.width * (2 * (config.heads + config.kv_heads) * config.head_size + 3 * config.hidden);
}

class DecoderTarget {
 public:
  DecoderTarget(const DecoderJob& job, PackageWriter& package, index::TargetT& target)
      : job_(job),
        config_(job.weights.checkpoint().config()),
        architecture_(architecture_for(job.soc.required_arch())),
        backend_(job.soc, false, job.cache, true),
        package_(package),
        target_(target) {}

  void compile(const Progress& progress) && {
    target_.soc_model = *job_.soc.soc_model;
    target_.shares_weights = should_share(job_.soc, job_.methods.size(), job_.weight_sharing, target_.notes);
    const std::vector<int64_t> ends = shard_ends();
    std::vector<Method> methods;
    for (const auto& [name, tokens] : job_.methods) {
      const Decoder decoder(job_.weights.checkpoint(), tokens);
      require_layers_taken(name, decoder);
      methods.push_back({layers_graph(name, decoder, job_.weights, architecture_, job_.context, ends)});
      describe_step(decoder, append(append(target_.plans).partitions));
    }

    const std::string activity = formatted("compiling for {}", job_.soc.name);
    const size_t together = target_.shares_weights ? methods.size() : 1;
    const size_t contexts = ends.size() * methods.size() / together + 1;
    size_t done = 0;
    for (size_t shard = 0; shard < ends.size(); ++shard) {
      for (size_t first = 0; first < methods.size(); first += together) {
        progress(activity, done++, contexts);
        compile_shard(std::span(methods).subspan(first, together), shard);
      }
    }
    progress(activity, done++, contexts);
    const Decoder last(job_.weights.checkpoint(), kHeadRows);
    Method head{head_graph(last, job_.weights, architecture_)};
    require_taken(head.step, 0);
    compile_shard({&head, 1}, 0);
    progress(activity, done, contexts);

    index::QnnStepT step = common_step(last);
    step.head = std::make_unique<index::QnnProgramT>(program_of(head));
    step.head->qdq_hash = head.companions.front();
    for (size_t i = 0; i < methods.size(); ++i) {
      step.shard_hashes = methods[i].companions;
      step.io_bytes = io_bytes(methods[i].step.graph) + io_bytes(head.step.graph) - step.cache_bytes;
      index::QnnProgramT program = program_of(methods[i]);
      program.step = std::make_unique<index::QnnStepT>(step);
      target_.plans[i]->partitions[0]->program.Set(std::move(program));
    }
  }

 private:
  struct Method {
    StepGraph step;
    std::vector<ContextGraph> graphs = {};  // one for each shard, as are the companions
    std::vector<uint64_t> companions = {};
  };

  // Of each layer's keys and values.
  std::vector<uint64_t> cache_sizes() const {
    const uint64_t plane =
        config_.kv_heads * config_.head_size * (job_.context - 1) * cache_encoding(architecture_).bits / 8;
    const Decoder decoder(job_.weights.checkpoint(), 1);
    std::vector<uint64_t> sizes;
    for (const Node& node : decoder.graph().nodes) {
      if (node.op == Op::kAttention)
        sizes.push_back(plane * (has_two_key_planes(job_.weights, node.outputs[0], architecture_) ? 3 : 2));
    }
    return sizes;
  }

  std::vector<int64_t> shard_ends() const {
    const int64_t most_layers = kMostShardBytes / (layer_weight_bytes(config_) + std::ranges::max(cache_sizes()));
    const int64_t least = wire::ceil_div(config_.layers, std::max<int64_t>(most_layers, 1));
    const int64_t count = job_.shards.value_or(least);
    if (count < least)
      target_.notes.push_back(formatted("a device may refuse shards this large; {} would be safe", least));
    std::vector<int64_t> ends;
    for (int64_t shard = 1; shard <= count; ++shard) ends.push_back(config_.layers * shard / count);
    return ends;
  }

  static Model model_of(const StepGraph& step, size_t shard) {
    const Piece& piece = step.shards[shard];
    const std::span nodes = std::span(step.graph.nodes).subspan(piece.nodes.front(), piece.nodes.size());
    return export_onnx(step.graph, nodes, piece.inputs, piece.outputs, piece.outputs);
  }

  // The CPU truncates no sum, so its graphs go without the biases that make up for that.
  Model model_for_chip(StepGraph step, size_t shard) const {
    for (const size_t position : step.shards[shard].nodes) {
      Node& node = step.graph.nodes[position];
      if (node.op == Op::kConv && node.inputs.size() > 2) offset_truncation(step.graph, node, architecture_);
    }
    return model_of(step, shard);
  }

  // Layers differ in little but their keys' planes, so the first of each kind answers for all.
  void require_layers_taken(const std::string& method, const Decoder& decoder) const {
    const std::vector<uint64_t> caches = cache_sizes();
    std::set<uint64_t> kinds;
    for (int64_t layer = 0; layer < config_.layers; ++layer) {
      if (!kinds.insert(caches[layer]).second) continue;
      const std::vector<int64_t> ends = layer == 0 ? std::vector{layer + 1} : std::vector{layer, layer + 1};
      require_taken(layers_graph(method, decoder, job_.weights, architecture_, job_.context, ends), ends.size() - 1);
    }
  }

  // The plugin must not be asked to store what it takes only in part.
  void require_taken(const StepGraph& step, size_t shard) const {
    const Backend::Verdict verdict = backend_.examine(model_of(step, shard), false);
    if (verdict.otherwise || !verdict.unquantised.empty() || !verdict.spelt_out.empty()) {
      fail("the model cannot run on the NPU of {}: {}; upgrade onnxruntime-qnn, or use --engine hvx", job_.soc.name,
           verdict.otherwise.value_or("QNN would not keep it in integers"));
    }
  }

  // Into one context.
  void compile_shard(std::span<Method> methods, size_t shard) {
    std::vector<Model> models;
    for (const Method& method : methods) models.push_back(model_for_chip(method.step, shard));
    const std::vector<ContextGraph> graphs = backend_.compile(std::exchange(models, {}));
    for (size_t i = 0; i < methods.size(); ++i) {
      methods[i].graphs.push_back(graphs[i]);
      methods[i].companions.push_back(package_.add_companion(model_of(methods[i].step, shard)));
    }
  }

  // The contexts in one wrapper share a spill-fill buffer.
  index::QnnProgramT program_of(const Method& method) {
    const Graph& graph = method.step.graph;
    std::vector<Node> calls;
    std::vector<ValueId> declared;
    for (const Piece& piece : method.step.shards) {
      calls.push_back(call_of(method.graphs[calls.size()], true, graph, piece));
      declared.insert(declared.end(), piece.outputs.begin(), piece.outputs.end());
    }
    return store(export_onnx(graph, calls, graph.inputs, graph.outputs, declared), method.graphs, package_, target_);
  }

  static uint64_t io_bytes(const Graph& graph) {
    uint64_t bytes = 0;
    for (const auto* ids : {&graph.inputs, &graph.outputs}) {
      for (const ValueId id : *ids) bytes += graph.values[id].bytes();
    }
    return bytes;
  }

  index::QnnStepT common_step(const Decoder& decoder) {
    const Value& table = job_.weights.matrix(decoder.embedding());
    std::vector<float> scales = table.encoding->scales;
    const float step_size = within_range(job_.weights.range(decoder.graph().nodes.front().outputs[0])).scale();
    for (float& scale : scales) scale /= step_size;
    const auto add_blob = [&](Bytes bytes) { return package_.add_blob({bytes.begin(), bytes.end()}); };
    index::QnnStepT step;
    step.embedding = add_blob(table.constant->bytes());
    step.embedding_scales = add_blob(bytes_of(scales));
    step.frequencies = config_.frequencies;
    for (const uint64_t size : cache_sizes()) step.cache_bytes += size;
    return step;
  }

  // The decoder's own nodes, rather than the many that QNN is given for each. Of a matrix's scales, only the largest.
  void describe_step(const Decoder& decoder, index::PartitionT& partition) const {
    const Graph& graph = decoder.graph();
    const std::vector<ValueId> ids = describe(graph, whole(graph), partition);
    partition.nodes.front()->cpu_reason = "it only looks up a row, and each graph would need its own copy of the table";
    for (size_t i = 0; i < ids.size(); ++i) {
      index::ValueT& value = *partition.values[i];
      if (decoder.weights().contains(ids[i]) && value.shape.size() == 2) {
        const Encoding& encoding = *job_.weights.matrix(ids[i]).encoding;
        value.type = static_cast<int>(DataType::kInt8);
        value.bits = encoding.bits;
        value.scales = {std::ranges::max(encoding.scales)};
      } else if (job_.weights.range(ids[i]) > 0) {
        const Encoding encoding = within_range(job_.weights.range(ids[i]));
        std::tie(value.bits, value.scales, value.zero_point) =
            std::tie(encoding.bits, encoding.scales, encoding.zero_point);
      }
    }
  }

  const DecoderJob& job_;
  const DecoderConfig& config_;
  const Architecture& architecture_;
  const Backend backend_;
  PackageWriter& package_;
  index::TargetT& target_;
};

}  // namespace

void check_decoder(const DecoderConfig& config, int64_t tokens, int64_t context, std::optional<int64_t> shards) {
  if (shards > config.layers)
    fail(Code::kUsage, "--num-sharding is {}, but the model has only {}", *shards, plural(config.layers, "layer"));
  constexpr uint64_t kMostOnnxBytes = INT32_MAX - (64 << 20);
  const uint64_t largest =
      std::max<uint64_t>(config.vocabulary * config.width,
                         layer_weight_bytes(config) * wire::ceil_div(config.layers, shards.value_or(config.layers)));
  if (largest > kMostOnnxBytes) {
    fail("one graph would have {} of weights, over the limit of 2 GB; use {}", format_bytes(largest),
         shards ? "a higher --num-sharding" : "a smaller model");
  }
  const uint64_t scores = 2 * config.heads * tokens * (context + tokens);
  if (scores > kMostShardBytes) {
    fail("a layer's scores would take {}, over the limit of 1 GB; use a lower --prefill-ar-len or --max-seq-len",
         format_bytes(scores));
  }
}

void compile_decoder(const DecoderJob& job, PackageWriter& package, index::TargetT& target, const Progress& progress) {
  DecoderTarget(job, package, target).compile(progress);
}

}  // namespace hexane::qnn
