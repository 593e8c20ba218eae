#include "compiler/engines/cpu/compiler.h"

#include "compiler/import/onnx/onnx.h"
#include "runtime/base/error.h"
#include "runtime/ort/session.h"

namespace hexane::cpu {
namespace {

class CpuCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "cpu"; }
  bool uses_npu() const override { return false; }

  void compile(const Job& job, PackageWriter& package) const override {
    for (const Target& target : job.targets) {
      for (const Graph& graph : job.methods) {
        index::PlanT& plan = append(target.entry.plans);
        const size_t nodes = graph.nodes.size();
        for (const Partition& part :
             nodes <= kMostCpuNodes ? std::vector{whole(graph)} : partition(graph, std::vector<bool>(nodes)))
          compile_fallback(graph, part, package, append(plan.partitions));
      }
    }
  }

  void compile_fallback(const Graph& graph, const Partition& partition, PackageWriter& package,
                        index::PartitionT& entry) const override {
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
};

}  // namespace

const EngineCompiler& compiler() {
  static const CpuCompiler instance;
  return instance;
}

}  // namespace hexane::cpu
