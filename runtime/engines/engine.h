// The run half of an engine.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/tensor.h"
#include "runtime/engines/profile.h"
#include "runtime/package/package.h"
#include "runtime/soc/soc.h"

namespace hexane {

// Where a session runs.
struct Device {
  enum class Kind { kSim, kHost, kLocal };
  Kind kind;
  Soc soc;          // detected, or emulated
  int threads = 0;  // 0 means as many as there are HVX contexts or cores
  // The rest are for qnn.
  std::string performance_mode = {};
  std::string priority = {};
  Path cache_folder = {};
  bool profile = false;      // it must be known before loading, and slows every run
  std::string address = {};  // if it is local to another machine: "adb:SERIAL" or "ssh:HOST"
};

// From a step: the DSP has restarted since the text before it was computed. A step at position 0 works again.
class CacheLost : public Error {
 public:
  CacheLost() : Error(Code::kFailed, "the DSP keeps restarting, and loses the model's cache; see the kernel's log") {}
};

using Inputs = std::span<const Tensor* const>;

// A loaded partition. Tensors are in the partition's order, and have been checked against its values.
class Executable {
 public:
  virtual ~Executable() = default;

  // Adds to `profile`, if there is one.
  virtual std::vector<Tensor> run(Inputs /*inputs*/, Profile* /*profile*/) { only_steps(); }

  // The value that a node produces. Fails if the engine does not keep it.
  virtual Tensor tap(Inputs /*inputs*/, size_t /*node*/) { only_steps(); }

  // Runs once, and shows every value that the engine keeps, by its position in the partition: first the inputs, if it
  // quantises them, then what the nodes produce, in their order. The partition's outputs are always among them.
  using Visitor = std::function<void(uint32_t value, Tensor tensor)>;
  virtual void trace(Inputs /*inputs*/, const Visitor& /*visit*/) { only_steps(); }

  // A language model is run by this instead. The cache must hold the text up to `position`; what it held after that is
  // lost. Gives the logits of the last tokens, one row after another.
  struct Step {
    std::span<const int32_t> tokens;
    uint32_t position;
    uint32_t logits;
    Profile* profile = nullptr;
    Visitor visit = {};  // shown each value that the engine keeps, with a row for each token
  };
  virtual void step(const Step& /*step*/, std::vector<float>& /*logits*/) {
    fail("this engine runs no language models");
  }

 private:
  [[noreturn]] static void only_steps() { fail("a language model runs only by steps"); }
};

// Those that so many rows of a language model's node really need.
inline uint64_t step_macs(const index::PartitionT& partition, const index::NodeT& node, uint64_t position,
                          uint64_t rows) {
  const Shape& shape = partition.values[node.outputs.at(0)]->shape;
  if (shape.size() != 3) return 0;
  // For each position that a token sees, a score and a weighted value.
  if (node.type == "Attention") return shape[2] * rows * (2 * position + rows + 1);
  return node.macs / std::max<int64_t>(shape[1], 1) * rows;
}

// The whole trace of an engine that keeps nothing else.
inline void visit_outputs(const index::PartitionT& partition, std::vector<Tensor> outputs,
                          const Executable::Visitor& visit) {
  for (size_t i = 0; i < partition.outputs.size(); ++i) visit(partition.outputs[i], std::move(outputs.at(i)));
}

// Holds what a target's partitions share. It outlives them, and the package outlives it.
class Engine {
 public:
  virtual ~Engine() = default;
  virtual std::unique_ptr<Executable> load(const index::PartitionT& partition) = 0;
};

}  // namespace hexane
