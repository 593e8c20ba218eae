#include "compiler/engines/cpu/compiler.h"

#include "compiler/formats/onnx/onnx.h"
#include "runtime/base/error.h"
#include "runtime/ort/session.h"

namespace hexane::cpu {
namespace {

class CpuCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "cpu"; }
  bool uses_npu() const override { return false; }

  void compile(const Job& job, PackageWriter& package, index::TargetT& target) const override {
    for (const Graph& graph : job.methods) {
      std::vector<uint8_t> model = export_onnx(graph, graph.nodes, graph.inputs, graph.outputs);
      within("ONNX Runtime refuses the model", [&] { ort::Session(model, {.threads = 1, .optimise = false}); });
      index::PartitionT& partition = append(append(target.plans).partitions);
      describe(graph, partition);
      index::CpuProgramT program;
      program.model = package.add_blob(std::move(model));
      partition.program.Set(program);
    }
  }
};

}  // namespace

const EngineCompiler& compiler() {
  static const CpuCompiler instance;
  return instance;
}

}  // namespace hexane::cpu
