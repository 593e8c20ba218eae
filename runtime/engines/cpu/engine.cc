#include "runtime/engines/cpu/engine.h"

#include "runtime/base/error.h"
#include "runtime/ort/session.h"

namespace hexane::cpu {
namespace {

class CpuExecutable : public Executable {
 public:
  CpuExecutable(const index::PartitionT& partition, Bytes model, int threads)
      : partition_(partition), session_(model, {.threads = threads}) {}

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    if (profile != nullptr) {
      for (const auto& node : partition_.nodes) profile->nodes.push_back({node.get()});
    }
    return session_.run(inputs);
  }

  Tensor tap(Inputs, size_t node) override {
    fail("node '{}' runs on the cpu engine, which keeps only its outputs", partition_.nodes[node]->name);
  }

 private:
  const index::PartitionT& partition_;
  ort::Session session_;
};

class CpuEngine : public Engine {
 public:
  CpuEngine(const Package& package, int threads) : package_(package), threads_(threads) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<CpuExecutable>(partition, package_.blob(partition.program.AsCpuProgram()->model), threads_);
  }

 private:
  const Package& package_;
  int threads_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Package& package, const Device& device) {
  return std::make_unique<CpuEngine>(package, device.threads);
}

}  // namespace hexane::cpu
