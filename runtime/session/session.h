#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/engines/engine.h"
#include "runtime/session/device.h"
#include "runtime/session/warnings.h"

namespace hexane {

// A package, matched to a device and loaded. Threads may share one; their calls run in turn.
class Session {
 public:
  // Fails with Code::kDoesNotFit, before anything is loaded on the DSP, if no target can run on the device.
  Session(Package package, const DeviceOptions& options);
  Session(Package package, Device device);

  // With the target at this position, whether or not it is the best for the device.
  Session(Package package, Device device, size_t target);

  // With an engine that takes partitions of any kind, as another machine does.
  Session(Package package, Device device, size_t target, std::unique_ptr<Engine> engine);

  // The same chip, with this machine's CPU standing in.
  Device on_host() const { return {Device::Kind::kHost, device_.soc}; }

  const Package& package() const { return package_; }
  const Device& device() const { return device_; }
  const index::TargetT& target() const { return *target_; }

  // Inputs and outputs are in the method's order, types and layout. The run is checked only if there is a place for
  // its warnings.
  std::vector<Tensor> run(size_t method, std::span<const Tensor> inputs, Profile* profile = nullptr,
                          std::vector<Warning>* warnings = nullptr);

  // The output of the node that has this name, or whose output has it.
  Tensor tap(size_t method, std::span<const Tensor> inputs, std::string_view name);

  // Runs once, and shows every value that the engines keep, partition by partition, as they hold it: see `with_gains`.
  using Visitor = std::function<void(const index::PartitionT& partition, uint32_t value, Tensor tensor)>;
  void trace(size_t method, std::span<const Tensor> inputs, const Visitor& visit);

  // For a language model: the most tokens of a step, and the smallest method that takes so many.
  size_t most_tokens() const;
  size_t method_for(size_t tokens) const;
  void step(const Executable::Step& step, std::vector<float>& logits);

  // Each partition of each method, in the order that they were loaded in, for such an engine's other end.
  using Loaded = std::pair<const index::PartitionT*, Executable*>;
  std::vector<Loaded> partitions() const;

 private:
  void load_target();
  NamedTensors bind(size_t method, std::span<const Tensor> inputs) const;
  void run_partition(const index::PartitionT& partition, NamedTensors& values, Profile* profile);

  const Package package_;
  const Device device_;
  const index::TargetT* target_ = nullptr;
  std::map<index::Program, std::unique_ptr<Engine>> engines_;
  std::map<const index::PartitionT*, std::unique_ptr<Executable>> executables_;
  std::mutex mutex_;
};

// "ran on ...", with the share of the method's work that was on the NPU.
std::string placement_of(const Session& session, size_t method);

}  // namespace hexane
