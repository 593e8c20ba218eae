#include "runtime/engines/cpu/engine.h"

#include "runtime/base/error.h"

namespace hexane::cpu {
namespace {

class CpuExecutable : public Executable {
 public:
  CpuExecutable(const index::PartitionT& partition, Bytes model, const ort::Options& options)
      : partition_(partition), session_(model, options) {}

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    if (profile != nullptr) {
      for (const auto& node : partition_.nodes) profile->nodes.push_back({node.get()});
    }
    return session_.run(inputs);
  }

  Tensor tap(Inputs, size_t node) override {
    fail("node '{}' runs in ONNX Runtime, which keeps only its outputs", partition_.nodes[node]->name);
  }

  void trace(Inputs inputs, const Visitor& visit) override { visit_outputs(partition_, run(inputs, nullptr), visit); }

 private:
  const index::PartitionT& partition_;
  ort::Session session_;
};

class CpuEngine : public Engine {
 public:
  CpuEngine(const Package& package, int threads) : package_(package), threads_(threads) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return make_executable(partition, package_.read_blob(partition.program.AsCpuProgram()->model),
                           {.threads = threads_});
  }

 private:
  const Package& package_;
  int threads_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Package& package, const Device& device) {
  return std::make_unique<CpuEngine>(package, device.threads);
}

std::unique_ptr<Executable> make_executable(const index::PartitionT& partition, Bytes model,
                                            const ort::Options& options) {
  return std::make_unique<CpuExecutable>(partition, model, options);
}

}  // namespace hexane::cpu
