// The run half of the cpu engine: runs float ONNX on ONNX Runtime's CPU provider.
#include "runtime/engines/onnx_executable.h"

namespace hexane::cpu {
namespace {

std::vector<uint8_t> onnx_graph(const Package& package, const index::PartitionT& partition) {
  return package.read_blob(partition.program.AsCpuProgram()->model);
}

class Instance : public EngineInstance {
 public:
  Instance(const Package& package, const index::TargetT&, const Device& device)
      : package_(package), options_{.threads = device.threads} {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<OnnxExecutable>(partition,
                                            std::make_unique<ort::Session>(onnx_graph(package_, partition), options_));
  }

 private:
  const Package& package_;
  ort::Options options_;
};

Footprint footprint(const index::TargetT&, const index::PartitionT& partition) {
  return {.blobs = {partition.program.AsCpuProgram()->model}, .own_work_bytes = boundary_bytes(partition)};
}

}  // namespace

extern constexpr Engine kEngine{
    .name = "cpu",
    .program = index::Program::CpuProgram,
    .uses_npu = false,
    .uses_onnxruntime = true,
    .why_hidden = "runs in ONNX Runtime, which keeps only its outputs",
    .open = open_instance<Instance>,
    .footprint = footprint,
    .onnx_graph = onnx_graph,
};

}  // namespace hexane::cpu
