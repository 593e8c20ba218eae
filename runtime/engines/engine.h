// The run half of an engine: what the rest of the runtime knows of it.
#pragma once

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/base/error.h"
#include "runtime/base/tensor.h"
#include "runtime/base/turns.h"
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
  std::string performance_mode = {};
  std::string priority = {};
  int npu = 0;  // some automotive chips have a second
  // These two are for engines that run on Qualcomm's libraries.
  Path cache_folder = {};
  bool profile = false;      // it must be known before loading, and slows every run
  std::string address = {};  // if it is local to another machine: "adb:SERIAL" or "ssh:HOST"
};

// How long a vote for the clocks outlasts a run. They take time to rise, so a camera's frames and a reply's tokens
// share one.
constexpr std::chrono::milliseconds kVoteLinger{250};

// The DSP has restarted, and lost a language model's KV cache and any recurrent state. A run at position 0 works again.
class CacheLost : public Error {
 public:
  CacheLost() : Error(Code::kFailed, "the DSP keeps restarting, and loses the model's cache; see the kernel's log") {}
};

// How a tensor lies in a caller's buffer. By default it is dense and row-major, in its own type.
struct BufferLayout {
  Shape strides = {};         // in bytes
  size_t chroma_offset = 0;   // of an NV12 or NV21 frame, if its second plane does not follow the first
  bool is_quantised = false;  // it holds the integers of its encoding

  bool is_default() const { return strides.empty() && chroma_offset == 0 && !is_quantised; }
};

// The layout's numbers must fit 32 bits.
inline wire::FrameLayout frame_layout(wire::FrameShape shape, const BufferLayout& layout) {
  const auto pitch = static_cast<uint32_t>(layout.strides.empty() ? shape.row_bytes : layout.strides.front());
  return {pitch,
          static_cast<uint32_t>(layout.chroma_offset != 0 ? layout.chroma_offset : wire::product(pitch, shape.rows))};
}

// The caller's buffers, in the order of a method's or a partition's inputs and outputs. A language model's are the ids
// of the run's tokens, and its rows of logits.
struct Bindings {
  std::span<const Bytes> inputs;
  std::span<const std::span<uint8_t>> outputs;
  // Empty if all are the default.
  std::span<const BufferLayout> input_layouts = {};
  std::span<const BufferLayout> output_layouts = {};

  BufferLayout input_layout(size_t i) const { return input_layouts.empty() ? BufferLayout() : input_layouts[i]; }
  BufferLayout output_layout(size_t i) const { return output_layouts.empty() ? BufferLayout() : output_layouts[i]; }
};

// Receives a run's intermediate values: those that `wants` picks and the engine can show, before their gains (see
// `with_gains`). They come in the order of the run: a partition's quantised inputs, then what its nodes produce. Any
// engine can show a partition's outputs. A language model's values have a row for each token.
struct Observer {
  using Visitor = std::function<void(const index::PartitionT& partition, uint32_t value, Tensor tensor)>;
  Visitor visit;
  std::function<bool(const index::PartitionT& partition, uint32_t value)> wants = [](const auto&...) { return true; };
};

struct RunOptions {
  // For a language model, whose KV cache is state that the engine keeps. It must hold the text up to `position`.
  uint32_t position = 0;
  uint32_t tokens = 0;
  uint32_t logit_rows = 0;  // for how many of the last tokens
  // One of these at most, since observing changes what a run costs.
  Profile* profile = nullptr;  // which is added to
  const Observer* observer = nullptr;
  // If so, only each row's largest logits are wanted, and an engine may give minus infinity for the rest.
  bool top_logits = false;
  Urgency urgency = {};
  bool is_long = false;    // the whole text is longer than LongRoPE's short context
  wire::Slots slots = {};  // of any recurrent state
};

// A loaded partition.
class Executable {
 public:
  virtual ~Executable() = default;

  // There is a buffer for each input and output, aligned for its elements. No output overlaps another buffer.
  virtual void run(const Bindings& bindings, const RunOptions& options) = 0;

  // Whether buffers may have other layouts than the default.
  virtual bool takes_layouts() const { return false; }

  // Whether it keeps this input or output, one of a pair that is a stream's state. An empty buffer for the input then
  // means what it has kept, and one for the output that the caller does not want it.
  virtual bool keeps(uint32_t /*value*/) const { return false; }
  // Keeps the last run's outputs, in place of their inputs.
  virtual void commit() {}
  virtual void read_kept(uint32_t /*input*/, std::span<uint8_t> /*tensor*/) const {}
};

// An engine on one device, with what a target's partitions share. It outlives them, and the package outlives it.
class EngineInstance {
 public:
  virtual ~EngineInstance() = default;
  virtual std::unique_ptr<Executable> load(const index::PartitionT& partition) = 0;
};

template <typename Instance>
std::unique_ptr<EngineInstance> open_instance(const Package& package, const index::TargetT& target,
                                              const Device& device) {
  return std::make_unique<Instance>(package, target, device);
}

// The memory that a loaded partition takes.
struct Footprint {
  std::vector<uint32_t> blobs = {};
  uint64_t state_bytes = 0;        // which all methods share
  uint64_t own_work_bytes = 0;     // inputs, outputs and spill-fill buffers
  uint64_t shared_work_bytes = 0;  // the same, where partitions take turns in one area
};

// What `inspect` shows of a target, beyond what all targets have.
struct TargetDetails {
  std::string summary;
  std::vector<std::pair<std::string, std::variant<bool, int64_t, std::string, std::vector<std::string>>>> fields;
};

// Each engine is one of these, listed in registry.cc.
struct Engine {
  using Target = const index::TargetT&;
  using Partition = const index::PartitionT&;

  std::string_view name;
  index::Program program;  // the kind that it runs
  bool uses_npu = true;
  bool uses_onnxruntime = false;
  bool reads_shared_buffers = false;          // in place, on the DSP
  bool is_exact = true;                       // the host gives a device's results, rather than an approximation
  std::string_view emulator = "an emulated";  // what the `sim` device is, before the chip's name
  std::string_view why_hidden = {};           // of a node whose output an observer cannot be shown

  std::unique_ptr<EngineInstance> (*open)(const Package&, Target, const Device&);
  Footprint (*footprint)(Target, Partition);

  // What the target needs, besides its architecture, that the chip lacks: "FP16", say. Empty if there is nothing.
  std::string (*lack)(Target, const Soc&) = [](Target, const Soc&) { return std::string(); };

  // Fails if something other than the chip keeps the target from running, such as a missing library.
  void (*check_available)(const Package&, Target, const Device&) = [](const Package&, Target, const Device&) {};

  // Whether an observer can be shown this value, if it is not one of the partition's outputs.
  bool (*can_show)(const index::ValueT&) = [](const index::ValueT&) { return false; };

  // The partition as an ONNX model, from which the values that cannot be shown can be computed. Empty if there is none.
  std::vector<uint8_t> (*onnx_graph)(const Package&, Partition) = [](const Package&, Partition) {
    return std::vector<uint8_t>();
  };

  TargetDetails (*details)(Target) = [](Target) { return TargetDetails(); };
  const char* (*kernel_name)(uint32_t opcode) = [](uint32_t) { return "unknown"; };  // of a Profile::Span
};

}  // namespace hexane
