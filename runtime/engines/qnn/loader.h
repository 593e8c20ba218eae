// Puts a target's context binaries on the NPU, and keeps them there.
#pragma once

#include "runtime/engines/engine.h"
#include "runtime/ort/session.h"

namespace hexane::qnn {

// The constructor's arguments must outlive the Loader, which must outlive its sessions.
class Loader {
 public:
  Loader(const Package& package, const index::TargetT& target, const Device& device);

  std::unique_ptr<ort::Session> load(const index::QnnProgramT& program) const;

  // Runs `body`, which loads what it lacks. If the DSP restarts, or the driver refuses shared memory, which only saves
  // a copy, it runs `unload`, which must drop every session, and then `body` again.
  void run_with_recovery(const std::function<void()>& body, const std::function<void()>& unload);

  // Adds the cycles since the last call to a partition's nodes, which are the profile's last.
  void add_cycles(Profile& profile, size_t nodes);

 private:
  ort::Options options(const Path& folder) const;
  Path profile_file() const { return profile_folder_->path() / "profile.csv"; }

  const Package& package_;
  const index::TargetT& target_;
  const Device& device_;
  bool shared_memory_ = device_.kind == Device::Kind::kLocal;  // which needs libcdsprpc
  std::optional<TemporaryFolder> profile_folder_;
  size_t profile_read_ = 0;
};

// A QDQ graph that was written beside the package, for the host to run.
std::vector<uint8_t> qdq_graph(const Package& package, uint64_t hash);

// The instance for a language model's target. The arguments must outlive it.
std::unique_ptr<EngineInstance> open_decoder(const Package& package, const index::TargetT& target,
                                             const Device& device);

}  // namespace hexane::qnn
