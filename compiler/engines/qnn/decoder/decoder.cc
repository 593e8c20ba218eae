// Compiles a language model. Its layers become shards, and its head a graph of its own.
#include <deque>
#include <future>
#include <set>
#include <thread>

#include "compiler/engines/qnn/compiler.h"
#include "compiler/engines/qnn/decoder/lowering.h"
#include "compiler/engines/qnn/plugin/backend.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/unsupported.h"
#include "compiler/models/transformer.h"

namespace hexane::qnn {
namespace {

// Reading the head's weights takes far longer than these rows' arithmetic. A prompt needs the logits of only one token,
// so the head is a graph of its own, which also serves every method.
constexpr int64_t kHeadRows = 8;

// Of a shard's weights and KV cache. A graph can be refused at 2 GiB, and a driver may not map even that at once.
constexpr uint64_t kMostShardBytes = 1 << 30;

// The largest layer's. 4-bit weights count as 8, since QNN's compiler and ONNX Runtime hold them as bytes.
uint64_t layer_weight_bytes(const Graph& model) {
  const std::vector<size_t> starts = layer_starts(model);
  std::vector<uint64_t> bytes(starts.size() - 1);
  for (size_t layer = 0; layer < bytes.size(); ++layer) {
    for (const Node& node : std::span(model.nodes).subspan(starts[layer], starts[layer + 1] - starts[layer]))
      bytes[layer] += node.op == Op::kLinear ? element_count(model.values[node.inputs[1]].shape) : 0;
  }
  return std::ranges::max(bytes);
}

class DecoderTarget {
 public:
  DecoderTarget(const Job& job, const Target& target, PackageWriter& package)
      : job_(job),
        model_(job.quantised.front()),
        soc_(target.soc),
        architecture_(architecture_for(soc_.required_arch())),
        package_(package),
        target_(target.entry) {
    for (const AttentionLayer& layer : attention_layers(model_, Links(model_))) {
      const uint64_t plane =
          layer.kv_heads * layer.head_dim * cache_slots(layer) * cache_encoding(architecture_).bits / 8;
      cache_bytes_.push_back(plane * (has_two_key_planes(*layer.node, architecture_) ? 3 : 2));
    }
  }

  void compile(const Progress& progress) && {
    target_.soc_model = *soc_.soc_model;
    target_.window_slots = PositionInputs(model_).window_slots;
    target_.shares_weights = should_share(soc_, job_.quantised.size(), job_.weight_sharing, target_.notes);
    const std::vector<int64_t> ends = shard_ends();
    std::vector<Method> methods;
    for (const Graph& graph : job_.quantised) {
      require_layers_taken(graph);
      methods.push_back({layers_graph(graph, architecture_, ends)});
      // The package lists the model's own nodes, rather than the many that QNN is given for each.
      index::PartitionT& entry = append(append(target_.plans).partitions);
      describe(graph, whole(graph), entry);
      entry.nodes.front()->cpu_reason = "it only looks up a row, and each graph would need its own copy of the table";
    }

    Graph last = with_tokens(model_, kHeadRows);
    last.name = "head";
    Method head{head_graph(last, architecture_)};
    require_taken(head.sharded, 0);

    std::vector<Context> contexts;
    const size_t together = target_.shares_weights ? methods.size() : 1;
    for (size_t shard = 0; shard < ends.size(); ++shard) {
      for (size_t first = 0; first < methods.size(); first += together)
        contexts.push_back({std::span(methods).subspan(first, together), shard});
    }
    contexts.push_back({{&head, 1}, 0});
    compile_all(contexts, progress);

    index::QnnStepT step = common_step();
    step.head = std::make_unique<index::QnnProgramT>(program_of(head));
    step.head->qdq_hash = head.companions.front();
    for (size_t i = 0; i < methods.size(); ++i) {
      step.shard_hashes = methods[i].companions;
      step.io_bytes = io_bytes(methods[i].sharded.graph) + io_bytes(head.sharded.graph) - step.cache_bytes;
      index::QnnProgramT program = program_of(methods[i]);
      program.step = std::make_unique<index::QnnStepT>(step);
      target_.plans[i]->partitions[0]->program.Set(std::move(program));
    }
  }

 private:
  struct Method {
    ShardedGraph sharded;
    std::vector<ContextGraph> graphs = {};  // one for each shard, as are the companions
    std::vector<uint64_t> companions = {};
  };

  // One shard of these methods, which becomes one context binary.
  struct Context {
    std::span<Method> methods;
    size_t shard;
  };

  Backend backend() const { return {soc_, false, job_.cache, true}; }

  std::vector<int64_t> shard_ends() const {
    const int64_t layers = std::ssize(cache_bytes_);
    const int64_t most_layers = kMostShardBytes / (layer_weight_bytes(model_) + std::ranges::max(cache_bytes_));
    const int64_t least = wire::ceil_div(layers, std::max<int64_t>(most_layers, 1));
    const int64_t count = job_.options.shards.value_or(least);
    if (count < least)
      target_.notes.push_back(formatted("a device may refuse shards this large; {} would be safe", least));
    std::vector<int64_t> ends;
    for (int64_t shard = 1; shard <= count; ++shard) ends.push_back(layers * shard / count);
    return ends;
  }

  static OnnxBytes model_of(const ShardedGraph& sharded, size_t shard) {
    const Partition& partition = sharded.shards[shard];
    return export_onnx(sharded.graph, sharded.nodes_of(partition), partition.inputs, partition.outputs,
                       partition.outputs);
  }

  // The CPU truncates no sum, so its graphs go without the biases that make up for that.
  OnnxBytes model_for_chip(ShardedGraph sharded, size_t shard) const {
    for (const size_t position : sharded.shards[shard].nodes) {
      Node& node = sharded.graph.nodes[position];
      if (node.op == Op::kConv && node.inputs.size() > 2) offset_truncation(sharded.graph, node, architecture_);
    }
    return model_of(sharded, shard);
  }

  // Layers differ in little but their caches and RoPE, so only the first of each kind is examined.
  void require_layers_taken(const Graph& graph) const {
    const std::vector<AttentionLayer> layers = attention_layers(graph, Links(graph));
    std::set<std::pair<uint64_t, bool>> kinds;
    for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
      if (!kinds.emplace(cache_bytes_[layer], layers[layer].keys.rope != nullptr).second) continue;
      const std::vector<int64_t> ends = layer == 0 ? std::vector{layer + 1} : std::vector{layer, layer + 1};
      require_taken(layers_graph(graph, architecture_, ends), ends.size() - 1);
    }
  }

  // Fails unless QNN takes the whole shard, since the plugin crashes when it stores part of a model.
  void require_taken(const ShardedGraph& sharded, size_t shard) const {
    const Backend::Acceptance acceptance = examiner_.examine(model_of(sharded, shard), false);
    if (acceptance.refusal || !acceptance.unquantised.empty() || !acceptance.inlined.empty()) {
      fail("the model cannot run on the NPU of {}: {}; upgrade onnxruntime-qnn, or use --engine hvx", soc_.name,
           acceptance.refusal.value_or("QNN would not keep it in integers"));
    }
  }

  // QNN's compiler uses one core, so several run at once: but few, since each takes gigabytes.
  void compile_all(std::span<const Context> contexts, const Progress& progress) {
    const size_t at_once = std::clamp(std::thread::hardware_concurrency(), 1U, 2U);
    const auto compile_one = [&](const Context& context) {
      return backend().compile(map_to_vector(
          context.methods, [&](const Method& method) { return model_for_chip(method.sharded, context.shard); }));
    };
    const std::string activity = formatted("compiling for {}", soc_.name);
    std::deque<std::future<std::vector<ContextGraph>>> running;
    for (size_t done = 0; done < contexts.size(); ++done) {
      progress(activity, done, contexts.size());
      while (running.size() < std::min(at_once, contexts.size() - done))
        running.push_back(std::async(std::launch::async, compile_one, contexts[done + running.size()]));
      const auto& [methods, shard] = contexts[done];
      for (Method& method : methods)
        method.companions.push_back(package_.add_companion(model_of(method.sharded, shard)));
      const std::vector<ContextGraph> graphs = running.front().get();
      running.pop_front();
      for (size_t i = 0; i < methods.size(); ++i) methods[i].graphs.push_back(graphs[i]);
    }
    progress(activity, contexts.size(), contexts.size());
  }

  index::QnnProgramT program_of(const Method& method) {
    return store(wrapper_of(method.sharded.graph, method.sharded.shards, method.graphs), method.graphs, package_,
                 target_);
  }

  static uint64_t io_bytes(const Graph& graph) {
    uint64_t bytes = 0;
    for (const ValueId id : graph.inputs) bytes += graph.values[id].bytes();
    for (const ValueId id : graph.outputs) bytes += graph.values[id].bytes();
    return bytes;
  }

  index::QnnStepT common_step() {
    const Node& embedding = model_.nodes.front();
    const std::shared_ptr<const QuantisedMatrix> table = model_.values[embedding.inputs[0]].weights->quantised();
    std::vector<float> scales = table->scales;
    for (float& scale : scales) scale /= model_.values[embedding.outputs[0]].encoding->scale();
    const auto add_blob = [&](Bytes bytes) { return package_.add_blob({bytes.begin(), bytes.end()}); };
    index::QnnStepT step;
    step.embedding = add_blob(bytes_of(table->integers));
    step.embedding_scales = add_blob(bytes_of(scales));
    const PositionInputs positions(model_);
    step.frequencies = positions.frequencies;
    if (positions.long_frequencies != positions.frequencies) step.long_frequencies = positions.long_frequencies;
    for (const uint64_t size : cache_bytes_) step.cache_bytes += size;
    return step;
  }

  const Job& job_;
  const Graph& model_;  // any method's
  const Soc& soc_;
  const Architecture& architecture_;
  const Backend examiner_ = backend();
  PackageWriter& package_;
  index::TargetT& target_;
  std::vector<uint64_t> cache_bytes_;  // of each layer's keys and values
};

}  // namespace

void check_decoder(const Graph& model, std::optional<int64_t> shards) {
  if (const Node* node = first_recurrent_node(model))
    refuse("{} has recurrent state, which the qnn engine does not keep; use --engine hvx", node->description());
  const std::vector<AttentionLayer> layers = attention_layers(model, Links(model));
  const int64_t count = std::ssize(layers);
  if (shards > count)
    fail(Code::kUsage, "--num-sharding is {}, but the model has only {}", *shards, plural(count, "layer"));
  constexpr uint64_t kMostOnnxBytes = INT32_MAX - (64 << 20);
  const uint64_t largest =
      std::max<uint64_t>(element_count(model.values[model.nodes.front().inputs[0]].shape),
                         layer_weight_bytes(model) * wire::ceil_div(count, shards.value_or(count)));
  if (largest > kMostOnnxBytes) {
    fail("one graph would have {} of weights, over the limit of 2 GB; use {}", format_bytes(largest),
         shards ? "a higher --num-sharding" : "a smaller model");
  }
  const int64_t tokens = tokens_of(model);
  for (const AttentionLayer& layer : layers) {
    if (const uint64_t scores = 2 * layer.heads * tokens * (cache_slots(layer) + 1 + tokens);
        scores > kMostShardBytes) {
      fail("a layer's scores would take {}, over the limit of 1 GB; use a lower --prefill-ar-len or --max-seq-len",
           format_bytes(scores));
    }
  }
}

void compile_decoder(const Job& job, const Target& target, PackageWriter& package) {
  DecoderTarget(job, target, package).compile(job.options.progress);
}

}  // namespace hexane::qnn
