// The values of one run, by name. They lie in the caller's buffers where engines can use those, and else in copies.
#pragma once

#include <list>
#include <set>

#include "runtime/session/binding.h"
#include "runtime/session/warnings.h"

namespace hexane {

class RunValues {
 public:
  // `driver` is that of the DSP that reads frames in place, if one does. With `names_all`, `named` ends with every
  // tensor that passes between the caller and a partition, or between two.
  RunValues(const index::MethodT& method, const index::PlanT& plan, BoundBuffers buffers, const Driver* driver,
            bool names_all);

  // A stream's state: an input that the caller does not give, or that is `kept` by the engine that reads it.
  void provide(const std::string& name, const TensorView& tensor) { named.insert_or_assign(name, tensor); }
  void leave_to_engine(const std::string& name) { kept_.insert(name); }

  void run(const index::PartitionT& partition, Executable& executable, const RunOptions& options);

  // Fills the caller's outputs that no engine wrote in place.
  void finish();

  // Fails unless the run has this value.
  const TensorView& find(const TensorSpec& spec);

  NamedTensors named;  // dense, and in their own types

 private:
  struct Place {
    std::span<uint8_t> bytes;
    BufferLayout layout = {};
  };

  bool is_read(const std::string& name) const;
  size_t times_given(const std::string& name) const;
  std::optional<Place> place_in_output(const index::ValueT& value, bool takes_layouts) const;
  Place add(const index::ValueT& value, bool takes_layouts);

  const index::MethodT& method_;
  const index::PlanT& plan_;
  const bool names_all_;
  std::list<DeviceBuffer::CpuAccess> accesses_;
  const std::vector<Binding> inputs_;
  const std::vector<Binding> outputs_;
  std::map<std::string, Binding> laid_out_;  // inputs of other layouts than the default
  std::set<std::string> kept_;
  std::set<std::string> delivered_;  // values that an engine wrote in place, in another layout than the default
  std::list<Tensor> own_;
};

}  // namespace hexane
