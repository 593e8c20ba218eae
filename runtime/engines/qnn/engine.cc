#include "runtime/engines/qnn/engine.h"

#include "runtime/engines/cpu/engine.h"
#include "runtime/engines/qnn/decoder.h"
#include "runtime/engines/qnn/qairt.h"

namespace hexane::qnn {
namespace {

// The least and the greatest of a tensor's numbers, and zero. NaNs do not count.
template <typename T>
std::pair<double, double> extremes(const Tensor& tensor) {
  T low = 0;
  T high = 0;
  for (const T value : tensor.values<T>()) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return {low, high};
}

// QNN wraps an int64 to 32 bits and saturates in FP16, both without a word.
void check_input(const index::PartitionT& partition, uint32_t position, const Tensor& tensor) {
  const index::ValueT& value = *partition.values[position];
  const auto reads_on_npu = [&](const auto& node) {
    return node->type == "EPContext" || (node->cpu_reason.empty() && std::ranges::count(node->inputs, position) > 0);
  };
  if (tensor.type() == DataType::kInt64 && std::ranges::any_of(partition.nodes, reads_on_npu)) {
    const auto [low, high] = extremes<int64_t>(tensor);
    if (low >= INT32_MIN && high <= INT32_MAX) return;
    fail(
        "input '{}' holds {:.0f}, but QNN has only 32 bits for an int64; compile the float model again, or use "
        "--engine hvx",
        value.name, low < INT32_MIN ? low : high);
  }
  if (tensor.type() == DataType::kFloat32 && value.bits == 0 && value.felt.size() == 2) {
    const auto [low, high] = extremes<float>(tensor);
    if (low >= value.felt[0] && high <= value.felt[1]) return;
    fail(
        "input '{}' holds {:g}, but beyond {:.4g} this model may overflow FP16; compile it with such inputs as "
        "samples, "
        "and the nodes that overflow will run on the CPU",
        value.name, low < value.felt[0] ? low : high, low < value.felt[0] ? value.felt[0] : value.felt[1]);
  }
}

class QnnExecutable : public Executable {
 public:
  QnnExecutable(const Package& package, const index::TargetT& target, const index::PartitionT& partition,
                const Device& device)
      : partition_(partition), loader_(package, target, device) {
    with_session([] {});
  }

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    for (size_t i = 0; i < inputs.size(); ++i) check_input(partition_, partition_.inputs[i], *inputs[i]);
    std::vector<Tensor> outputs;
    with_session([&] { outputs = session_->run(inputs); });
    if (profile == nullptr) return outputs;
    for (const auto& node : partition_.nodes) profile->nodes.push_back({node.get()});
    loader_.add_cycles(*profile, partition_.nodes.size());
    return outputs;
  }

  Tensor tap(Inputs, size_t node) override {
    fail("node '{}' is inside a context binary, which gives only its outputs", partition_.nodes[node]->name);
  }

  void trace(Inputs inputs, const Visitor& visit) override { visit_outputs(partition_, run(inputs, nullptr), visit); }

 private:
  void with_session(const std::function<void()>& body) {
    const auto run = [&] {
      if (!session_) session_ = loader_.load(*partition_.program.AsQnnProgram());
      body();
    };
    loader_.persist(run, [&] { session_.reset(); });
  }

  const index::PartitionT& partition_;
  Loader loader_;
  std::unique_ptr<ort::Session> session_;
};

class StepExecutable : public Executable {
 public:
  StepExecutable(StaticModel& model, const index::PartitionT& partition) : model_(model), partition_(partition) {}

  void step(const Step& step, std::vector<float>& logits) override { logits = model_.step(partition_, step); }

 private:
  StaticModel& model_;
  const index::PartitionT& partition_;
};

class QnnEngine : public Engine {
 public:
  QnnEngine(const Package& package, const index::TargetT& target, const Device& device)
      : package_(package), target_(target), device_(device) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    if (package_.index().language_model) {
      if (!model_) model_.emplace(package_, target_, device_);
      return std::make_unique<StepExecutable>(*model_, partition);
    }
    if (device_.kind != Device::Kind::kHost)
      return std::make_unique<QnnExecutable>(package_, target_, partition, device_);
    // Unoptimised, because x86's fused 8-bit kernels can saturate.
    return cpu::make_executable(partition, qdq_graph(package_, partition.program.AsQnnProgram()->qdq_hash),
                                {.threads = device_.threads, .optimise = false});
  }

 private:
  const Package& package_;
  const index::TargetT& target_;
  const Device& device_;
  std::optional<StaticModel> model_;
};

}  // namespace

void check_available(const Package& package, const index::TargetT& target, const Device& device) {
  if (device.kind == Device::Kind::kHost) {
    for (const auto& plan : target.plans) {
      for (const auto& partition : plan->partitions) {
        const auto* program = partition->program.AsQnnProgram();
        if (program != nullptr) qdq_graph(package, (program->step ? *program->step->head : *program).qdq_hash);
      }
    }
    return;
  }
  if (device.kind == Device::Kind::kSim && target.shares_weights) {
    fail(Code::kDoesNotFit,
         "its methods share their weights, which Qualcomm's emulator cannot load; recompile with "
         "--weight-sharing off, or use --device host");
  }
  if (device.kind == Device::Kind::kLocal) expose_skel(device.soc.required_arch());
  if (is_older(qairt_version(), target.qairt_version)) {
    fail(Code::kDoesNotFit,
         "built with QAIRT {}, but {} is the older {}; upgrade onnxruntime-qnn, or recompile with this one",
         target.qairt_version, text_of(find_libraries().backend), qairt_version());
  }
}

std::unique_ptr<Engine> make_engine(const Package& package, const index::TargetT& target, const Device& device) {
  return std::make_unique<QnnEngine>(package, target, device);
}

}  // namespace hexane::qnn
