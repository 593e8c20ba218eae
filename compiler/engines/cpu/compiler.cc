#include "compiler/engines/cpu/compiler.h"

#include <set>

#include "compiler/import/onnx/onnx.h"
#include "runtime/base/error.h"
#include "runtime/ort/session.h"

namespace hexane::cpu {
namespace {

void compile_method(const Graph& graph, PackageWriter& package, index::PlanT& plan) {
  if (graph.nodes.size() <= kMostCpuNodes)
    return compile_partition(graph, whole(graph), package, append(plan.partitions));
  for (const Partition& part : partition(graph, std::vector<bool>(graph.nodes.size())))
    compile_partition(graph, part, package, append(plan.partitions));
  compile_constant_outputs(graph, package, plan);
}

class CpuCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "cpu"; }
  bool uses_npu() const override { return false; }

  void compile(const Job& job, PackageWriter& package) const override {
    for (const Target& target : job.targets) {
      for (const Graph& graph : job.methods) compile_method(graph, package, append(target.entry.plans));
    }
  }
};

}  // namespace

void compile_partition(const Graph& graph, const Partition& partition, PackageWriter& package,
                       index::PartitionT& entry) {
  std::vector<Node> nodes;
  std::ranges::transform(partition.nodes, std::back_inserter(nodes),
                         [&](size_t position) { return graph.nodes[position]; });
  std::vector<uint8_t> model = export_onnx(graph, nodes, partition.inputs, partition.outputs);
  within("ONNX Runtime refuses the model", [&] { ort::Session(model, {.threads = 1, .optimise = false}); });
  describe(graph, partition, entry);
  index::CpuProgramT program;
  program.model = package.add_blob(std::move(model));
  entry.program.Set(program);
}

void compile_constant_outputs(const Graph& graph, PackageWriter& package, index::PlanT& plan) {
  std::set<ValueId> ids(graph.outputs.begin(), graph.outputs.end());
  std::erase_if(ids, [&](ValueId id) { return !graph.values[id].constant; });
  if (!ids.empty())
    compile_partition(graph, {false, {}, {}, {ids.begin(), ids.end()}}, package, append(plan.partitions));
}

const EngineCompiler& compiler() {
  static const CpuCompiler instance;
  return instance;
}

}  // namespace hexane::cpu
