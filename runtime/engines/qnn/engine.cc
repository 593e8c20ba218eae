#include "runtime/engines/qnn/engine.h"

#include "runtime/base/cache.h"
#include "runtime/base/log.h"
#include "runtime/engines/cpu/engine.h"
#include "runtime/engines/qnn/profile.h"
#include "runtime/engines/qnn/qairt.h"

namespace hexane::qnn {
namespace {

MappedFile qdq_graph(const Package& package, const index::QnnProgramT& program) {
  if (program.qdq_hash == 0)
    fail("its context binary was made elsewhere, so there is no graph for --device host to run; use sim");
  return within("--device host runs the QDQ graphs that were written beside the package; copy those too, or use sim",
                [&] { return package.companion(program.qdq_hash); });
}

class QnnExecutable : public Executable {
 public:
  QnnExecutable(const Package& package, const index::TargetT& target, const index::PartitionT& partition,
                const Device& device)
      : package_(package), target_(target), partition_(partition), device_(device) {
    if (device.profile) profile_folder_.emplace();
    with_either_memory([] {});
  }

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    std::vector<Tensor> outputs;
    const auto attempt = [&] { explained("run the model", [&] { outputs = session_->run(inputs); }); };
    with_either_memory([&] { surviving_restart(attempt, [&] { load(); }); });
    if (profile != nullptr) record(*profile);
    return outputs;
  }

  Tensor tap(Inputs, size_t node) override {
    fail("node '{}' is inside a context binary, which gives only its outputs", partition_.nodes[node]->name);
  }

  void trace(Inputs inputs, const Visitor& visit) override { visit_outputs(partition_, run(inputs, nullptr), visit); }

 private:
  // Loads if need be, and runs `body`. Shared memory only saves a copy, so a driver that refuses it stops nothing.
  void with_either_memory(const std::function<void()>& body) {
    try {
      if (!session_) load();
      return body();
    } catch (const QnnError& error) {
      if (!shared_memory_ || error.dsp_restarted()) throw;
      log::debug("with shared memory: {}", error.what());
    }
    shared_memory_ = false;
    load();
    body();
    log::note("QNN could not use shared memory, so inputs and outputs are copied");
  }

  // The plugin shares weights and spill-fill buffers only among binaries that are files.
  void load() {
    session_.reset();
    const index::QnnProgramT& program = *partition_.program.AsQnnProgram();
    if (program.contexts.empty()) {
      session_.emplace(package_.blob(program.wrapper));  // QNN refused every node, and is not asked again
      return;
    }
    const Cache cache(device_.cache_folder);
    while (!session_) {
      std::vector<Path> files;
      files.reserve(program.contexts.size());
      for (const uint32_t blob : program.contexts) files.push_back(cache.file_with(package_.blob(blob)));
      const ort::Settings settings{{"ep.share_ep_contexts", target_.shares_weights ? "1" : "0"},
                                   {"ep.context_file_path", (files.front().parent_path() / "wrapper.onnx").string()}};
      const ort::Options options = with_shared_memory(session_options(provider_settings(), settings));
      try {
        explained("load the context binary", [&] { session_.emplace(package_.blob(program.wrapper), options); });
      } catch (const QnnError&) {
        // Unless another process trimmed a file away in the meantime, trying again would not help.
        if (std::ranges::all_of(files, [](const Path& file) { return std::filesystem::exists(file); })) throw;
      }
    }
    cache.trim();
  }

  ort::Settings provider_settings() const {
    ort::Settings settings{{"htp_performance_mode", device_.performance_mode},
                           {"qnn_context_priority", device_.priority}};
    if (device_.kind == Device::Kind::kSim) settings["soc_model"] = std::to_string(device_.soc.required_soc_model());
    if (profile_folder_) {
      settings["profiling_level"] = "detailed";
      settings["profiling_file_path"] = profile_file().string();
    }
    return settings;
  }

  ort::Options with_shared_memory(ort::Options options) const {
    if (!shared_memory_) return options;
    options.plugin->settings["enable_htp_shared_memory_allocator"] = "1";
    options.plugin->allocator = "QnnHtpShared";
    return options;
  }

  Path profile_file() const { return profile_folder_->path() / "profile.csv"; }

  void record(Profile& profile) {
    const size_t first = profile.nodes.size();
    for (const auto& node : partition_.nodes) profile.nodes.push_back({node.get()});
    if (!profile_folder_ || !std::filesystem::exists(profile_file())) return;
    const MappedFile csv(profile_file());
    profile.cycles = read_profile(csv.text().substr(std::min(profile_read_, csv.text().size())),
                                  std::span(profile.nodes).subspan(first));
    profile_read_ = csv.text().size();
  }

  const Package& package_;
  const index::TargetT& target_;
  const index::PartitionT& partition_;
  const Device& device_;
  bool shared_memory_ = device_.kind == Device::Kind::kLocal;  // it takes libcdsprpc
  std::optional<TemporaryFolder> profile_folder_;
  size_t profile_read_ = 0;
  std::optional<ort::Session> session_;
};

class QnnEngine : public Engine {
 public:
  QnnEngine(const Package& package, const index::TargetT& target, const Device& device)
      : package_(package), target_(target), device_(device) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    if (device_.kind != Device::Kind::kHost)
      return std::make_unique<QnnExecutable>(package_, target_, partition, device_);
    // Unoptimised, because x86's fused 8-bit kernels can saturate.
    return cpu::make_executable(partition, qdq_graph(package_, *partition.program.AsQnnProgram()).bytes(),
                                {.threads = device_.threads, .optimise = false});
  }

 private:
  const Package& package_;
  const index::TargetT& target_;
  const Device& device_;
};

}  // namespace

void check_available(const Package& package, const index::TargetT& target, const Device& device) {
  if (device.kind == Device::Kind::kHost) {
    for (const auto& plan : target.plans) {
      for (const auto& partition : plan->partitions) {
        if (const auto* program = partition->program.AsQnnProgram()) qdq_graph(package, *program);
      }
    }
    return;
  }
  if (device.kind == Device::Kind::kSim && target.shares_weights) {
    fail(Code::kDoesNotFit,
         "its methods share their weights, which Qualcomm's emulator cannot load; recompile with "
         "--weight-sharing off, or use --device host");
  }
  if (is_older(qairt_version(), target.qairt_version)) {
    fail(Code::kDoesNotFit,
         "built with QAIRT {}, but {} is the older {}; upgrade onnxruntime-qnn, or recompile with this one",
         target.qairt_version, find_libraries().backend.string(), qairt_version());
  }
}

std::unique_ptr<Engine> make_engine(const Package& package, const index::TargetT& target, const Device& device) {
  return std::make_unique<QnnEngine>(package, target, device);
}

}  // namespace hexane::qnn
