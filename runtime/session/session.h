#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/engines/registry.h"
#include "runtime/session/device.h"
#include "runtime/session/warnings.h"

namespace hexane {

// A package, matched to a device and loaded. Threads may share one; their calls run in turn.
class Session {
 public:
  // Fails with Code::kDoesNotFit, before anything is loaded on the DSP, if no target can run on the device.
  Session(Package package, const DeviceOptions& options);

  // With the target at this position, if one is given, whether or not it is the best for the device. An instance, if
  // one is given, loads the partitions of every engine, as another machine does.
  Session(Package package, Device device, std::optional<size_t> target = {},
          std::unique_ptr<EngineInstance> instance = nullptr);

  // The same chip, with this machine's CPU standing in.
  Device on_host() const { return {Device::Kind::kHost, device_.soc}; }

  const Package& package() const { return package_; }
  const Device& device() const { return device_; }
  const index::TargetT& target() const { return *target_; }
  const Engine& engine() const { return engine_of(*target_); }

  // But for a language model's, the buffers may have any alignment, and may overlap. The run is checked only if there
  // is a place for its warnings.
  void run(size_t method, const Bindings& bindings, const RunOptions& options,
           std::vector<Warning>* warnings = nullptr);

  // The same, with outputs of its own making.
  std::vector<Tensor> run(size_t method, std::span<const Tensor> inputs, Profile* profile = nullptr,
                          std::vector<Warning>* warnings = nullptr, const Observer* observer = nullptr);

  // Each partition of each method, in the order that they were loaded in, for such an instance's other end.
  using Loaded = std::pair<const index::PartitionT*, std::unique_ptr<Executable>>;
  const std::vector<Loaded>& partitions() const { return partitions_; }

 private:
  void load(std::optional<size_t> target, EngineInstance* given);
  void require_kind(bool has_tokens) const;
  Executable& executable_of(const index::PartitionT& partition) const;

  const Package package_;
  const Device device_;
  const index::TargetT* target_ = nullptr;
  std::map<const Engine*, std::unique_ptr<EngineInstance>> instances_;
  std::vector<Loaded> partitions_;
  std::mutex mutex_;
};

// "ran on ...", with the share of the method's work that was on the NPU.
std::string placement_of(const Session& session, size_t method);

}  // namespace hexane
