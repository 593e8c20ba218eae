// Seeing the values of a run, whatever the engine.
#pragma once

#include "runtime/package/plans.h"
#include "runtime/package/ranges.h"
#include "runtime/session/session.h"

namespace hexane::compare {

// A value that can be seen: as a node produces it, or as it is quantised on entering the NPU.
struct Tap {
  const index::PartitionT* partition;
  uint32_t id;
  const index::NodeT* node;  // null on entering, or if it is not known
  bool is_opaque = false;    // it is an output of a partition that shows nothing else

  const index::ValueT& value() const { return *partition->values[id]; }
  const index::ValueT& input(size_t position) const { return *partition->values[node->inputs.at(position)]; }
  bool on_cpu() const { return node != nullptr && hexane::on_cpu(*partition, *node); }
  bool is_quantised() const { return !on_cpu() && !is_opaque && is_encoded(value()); }
};

// The numbers that an activation's scale and zero point can represent.
struct Levels {
  explicit Levels(const index::ValueT& value);

  float clamp(float x) const { return std::clamp(x, low, high); }
  float round(float x) const { return clamp(std::rint(x / step) * step); }

  float step;
  float low;
  float high;
};

// Applies the cross-layer equalisation that `with_gains` undoes.
Tensor without_gains(Tensor tensor, const index::ValueT& value);

// Clamps a tensor without gains to the value's clamp range, beyond which it may saturate on purpose.
Tensor clamped(Tensor tensor, const index::ValueT& value);

class Tracer {
 public:
  // Tensors by name.
  struct Results {
    std::map<std::string, Tensor> delivered;     // the partitions' outputs, from the device itself
    std::map<std::string, Tensor> on_host = {};  // from the host's stand-in, if the taps have not shown those
  };

  virtual ~Tracer() = default;

  // Shows each tap's tensor, in order, as the engine holds it.
  using Visitor = std::function<void(size_t tap, Tensor tensor)>;
  virtual Results run(std::span<const Tensor> inputs, const Visitor& visit) = 0;

  std::vector<Tap> taps;
  bool checks_device = false;  // the host only approximates the device, and the results of both are known
};

std::unique_ptr<Tracer> make_tracer(Session& session, size_t method);

}  // namespace hexane::compare
