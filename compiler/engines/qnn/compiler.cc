#include "compiler/engines/qnn/compiler.h"

#include <set>

#include "compiler/engines/qnn/checks/checks.h"
#include "compiler/engines/qnn/placement.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// Notes the MatMuls whose second operand the quantiser narrowed, on a chip that cannot multiply 16 bits by 16.
void note_narrowing(const Graph& graph, int arch, std::vector<std::string>& notes) {
  if (architecture_for(arch).wide_matmul) return;
  const auto is_narrowed = [&](const Node& node) {
    const auto is_encoded = [&](ValueId id) { return graph.values[id].encoding.has_value(); };
    return node.quantised && multiplies_activations(graph, node) && std::ranges::all_of(node.inputs, is_encoded) &&
           encoding_read(graph, node, 0).bits > encoding_read(graph, node, 1).bits;
  };
  const auto count = std::ranges::count_if(graph.nodes, is_narrowed);
  if (count == 0) return;
  const std::string note = formatted(
      "{}{}: v{} cannot multiply 16 bits by 16, so the second operand has 8; 16a16w keeps all 16, at twice the work",
      std::ranges::find_if(graph.nodes, is_narrowed)->description(),
      count > 1 ? formatted(" and {} more", count - 1) : "", arch);
  if (std::ranges::count(notes, note) == 0) notes.push_back(note);
}

// One graph for each model of each placement, in order.
std::vector<ContextGraph> graphs_of(const std::vector<Placement>& placements, const Backend& backend,
                                    index::TargetT& target) {
  std::vector<ContextGraph> graphs;
  std::vector<OnnxBytes> models;
  for (const Placement& placement : placements) {
    graphs.insert(graphs.end(), placement.graphs.begin(), placement.graphs.end());
    if (target.shares_weights) models.insert(models.end(), placement.models.begin(), placement.models.end());
  }
  try {
    return models.empty() ? graphs : backend.compile(models);
  } catch (const ModelError& error) {
    target.shares_weights = false;
    target.notes.push_back(formatted("the methods do not share their weights, since {}", error.what()));
    return graphs;
  }
}

// The QDQ model that `--device host` runs.
std::vector<uint8_t> qdq_model_of(const Placement& placement, const Architecture& architecture) {
  Graph graph = placement.graph;
  std::vector<Node> nodes;
  Names names;
  for (const std::vector<Node>& parts : placement.lowered) {
    for (const Node& whole : parts) {
      for (const Node& node : with_truncated_sums(graph, whole, architecture))
        nodes.emplace_back(node).name = names.unique(node.name);
    }
  }
  return export_onnx(graph, nodes, graph.inputs, graph.outputs);
}

class QnnCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "qnn"; }
  bool uses_npu() const override { return true; }
  bool host_is_exact() const override { return false; }
  bool uses_matrix_unit() const override { return true; }
  std::string toolchain() const override { return toolchain_identity(); }

  bool wrap(const ModelFile& model, const CompileOptions& options, PackageWriter& package) const override {
    return wrap_precompiled(model, options, package);
  }

  bool owns_flag(std::string_view flag) const override { return flag == "--num-sharding"; }

  Capabilities capabilities(const Soc& soc, const Graph& method) const override {
    const Architecture& architecture = architecture_for(soc.required_arch());
    if (method.has_state()) return {.block_weights = architecture.block_weights};
    return {.multiplier_bits = architecture.multiplier_bits, .wide_matmul = architecture.wide_matmul};
  }

  void check(const Soc& soc, const Recipe& recipe) const override {
    find_libraries();
    const int arch = soc.required_arch();
    within(soc.name, [&] { architecture_for(arch); });
    soc.required_soc_model();
    if (!recipe.is_integer() && soc.fp16 != true) {
      fail("{} {}, so no node can run in fp16; use --quant 16a8w or 8a8w", soc.name,
           soc.fp16 ? "has no FP16" : "is not known to have FP16 (its row can say fp16 = true)");
    }
  }

  void check_decoder(const Graph& quantised, const CompileOptions& options) const override {
    qnn::check_decoder(quantised, options.shards);
  }

  void compile(const Job& job, PackageWriter& package) const override {
    for (const Target& target : job.targets) {
      if (job.methods.front().has_state()) {
        compile_decoder(job, target, package);
      } else {
        compile_methods(job, target.soc, package, target.entry);
      }
    }
  }

  TextTrace simulate_decoder(const Graph& quantised, const Soc& soc, const std::vector<int32_t>& tokens,
                             const std::set<std::string>& names) const override {
    return trace_layers(quantised, soc, tokens, names);
  }

 private:
  static void compile_methods(const Job& job, const Soc& soc, PackageWriter& package, index::TargetT& target) {
    const Backend backend(soc, soc.fp16 == true, job.cache);
    target.shares_weights = should_share(soc, job.methods.size(), job.weight_sharing, target.notes);
    std::vector<Placement> placements;
    for (size_t method = 0; method < job.methods.size(); ++method) {
      placements.push_back(place(method, job, soc, backend));
      note_narrowing(placements.back().graph, soc.required_arch(), target.notes);
      if (job.options.no_fallback) refuse_fallback(placements.back().graph, placements.back().cpu_reasons);
    }

    target.soc_model = *soc.soc_model;
    target.needs_fp16 = !job.recipe.is_integer() || std::ranges::any_of(placements, &Placement::uses_fp16);
    const std::vector<ContextGraph> graphs = graphs_of(placements, backend, target);

    std::span<const ContextGraph> remaining = graphs;
    for (const Placement& placement : placements) {
      const std::span own = remaining.first(placement.models.size());
      remaining = remaining.subspan(own.size());
      const Graph& graph = placement.graph;
      index::PartitionT& entry = append(append(target.plans).partitions);
      const std::vector<ValueId> ids = describe(graph, whole(graph), entry);
      for (const auto& [id, limits] : placement.input_limits)
        entry.values[std::ranges::find(ids, id) - ids.begin()]->clamp_range = {limits.low, limits.high};
      for (const auto& [position, reason] : placement.cpu_reasons) entry.nodes[position]->cpu_reason = reason;
      entry.program.Set(store(wrapper_of(graph, placement.partitions, own), own, package, target));
      entry.program.AsQnnProgram()->qdq_hash =
          package.add_companion(qdq_model_of(placement, architecture_for(soc.required_arch())));
    }
  }
};

}  // namespace

const EngineCompiler& compiler() {
  static const QnnCompiler instance;
  return instance;
}

bool should_share(const Soc& soc, size_t methods, std::optional<bool> wish, std::vector<std::string>& notes) {
  const bool able = architecture_for(soc.required_arch()).shares_weights;
  if (methods > 1 && wish == true && !able)
    notes.push_back(formatted("weight sharing is not known to work on a v{} device", *soc.arch));
  return methods > 1 && wish.value_or(able);
}

// Contexts in one wrapper share a spill-fill buffer.
std::vector<uint8_t> wrapper_of(const Graph& graph, const std::vector<Partition>& partitions,
                                std::span<const ContextGraph> graphs) {
  std::vector<Node> nodes;
  std::vector<ValueId> declared;
  std::set<const void*> loaded;
  for (auto context = graphs.begin(); const Partition& partition : partitions) {
    if (!partition.on_npu) {
      for (const size_t position : partition.nodes) nodes.push_back(graph.nodes[position]);
      continue;
    }
    const bool is_main = loaded.insert(context->binary.get()).second;
    nodes.push_back({.name = context->name,
                     .op = Op::kOpaque,
                     .inputs = values_named(context->inputs, graph, partition.inputs),
                     .outputs = values_named(context->outputs, graph, partition.outputs),
                     .onnx = std::make_shared<OnnxDetails>(OnnxDetails{"EPContext", context_node(*context, is_main)})});
    declared.insert(declared.end(), partition.outputs.begin(), partition.outputs.end());
    ++context;
  }
  return export_onnx(graph, nodes, graph.inputs, graph.outputs, declared);
}

index::QnnProgramT store(std::vector<uint8_t> wrapper, std::span<const ContextGraph> graphs, PackageWriter& package,
                         index::TargetT& target) {
  index::QnnProgramT program;
  program.wrapper = package.add_blob(std::move(wrapper));
  for (const ContextGraph& graph : graphs) {
    program.graphs.push_back(graph.name);
    target.spill_fill_bytes = std::max<uint64_t>(target.spill_fill_bytes, graph.spill_fill_bytes);
    if (is_older(target.qairt_version, short_version(graph.sdk_version)))
      target.qairt_version = short_version(graph.sdk_version);
    if (!graph.binary) continue;
    const uint32_t blob = package.add_blob(*graph.binary);
    if (std::ranges::count(program.contexts, blob) == 0) program.contexts.push_back(blob);
  }
  return program;
}

}  // namespace hexane::qnn
