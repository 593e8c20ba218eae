// Seeing every value of a run, whatever the engine.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "compiler/import/onnx/chunked_session.h"
#include "runtime/package/plans.h"
#include "runtime/session/session.h"

namespace hexane::compare {

// A value that can be seen: as a node produces it, or as it is quantised on entering the NPU.
struct Probe {
  const index::PartitionT* partition;
  uint32_t id;
  const index::NodeT* node;  // null on entering
  bool sealed = false;       // it comes out of a context binary whose graph is not known

  const index::ValueT& value() const { return *partition->values[id]; }
  bool on_cpu() const { return node != nullptr && hexane::on_cpu(*partition, *node); }
  bool is_quantised() const;
};

// The numbers that an activation's encoding holds.
struct Grid {
  explicit Grid(const index::ValueT& value);
  float clamp(float x) const { return std::clamp(x, low, high); }
  float round(float x) const;

  float step;
  float low;
  float high;
};

// Redoes equalising.
Tensor without_gains(Tensor tensor, const index::ValueT& value);

// Of a tensor without gains: clamped to what its readers can feel, since it may saturate beyond that on purpose.
Tensor as_felt(Tensor tensor, const index::ValueT& value);

// The hvx engine shows its own values. The others' come from their ONNX graphs, run on the CPU with every value as an
// output.
class Tracer {
 public:
  Tracer(Session& session, size_t method);

  // In the order of a run.
  const std::vector<Probe>& probes() const { return probes_; }

  // Shows each probe's tensor as the engine holds it. Returns what the device itself gave as the partitions' outputs.
  using Visitor = std::function<void(size_t probe, Tensor tensor)>;
  std::map<std::string, Tensor> run(std::span<const Tensor> inputs, const Visitor& visit);

 private:
  void add_hvx(const index::PartitionT& partition);
  void add_graph(const index::PartitionT& partition, Bytes model);
  void add(const Probe& probe);
  void replay(const index::PartitionT& partition, const std::map<std::string, Tensor>& known,
              const Visitor& visit) const;

  Session& session_;
  size_t method_;
  std::vector<Probe> probes_;
  std::map<const index::PartitionT*, size_t> first_probes_;
  std::map<std::pair<const index::PartitionT*, uint32_t>, size_t> positions_;
  std::map<const index::PartitionT*, ChunkedSession> graphs_;
};

}  // namespace hexane::compare
