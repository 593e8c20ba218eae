// Evaluates a run's outputs part by part, as the compiler does.
#pragma once

#include <set>

#include "compiler/compare/report.h"
#include "runtime/package/package.h"

namespace hexane::compare {

// Fails unless the tensor has that type and shape.
void check_spec(const Tensor& tensor, const TensorSpec& spec);

class OutputEvaluator {
 public:
  // Some values of one run by name, with their gains.
  using Lookup = std::map<std::string_view, const Tensor*>;

  struct Run {
    std::span<const Tensor> source;  // the outputs of the model as it came; none for a language model
    Lookup exact;                    // after the compiler's rewrites, in float
    Lookup produced;                 // by the engine's layers
    Lookup delivered;                // by the device
    bool checks_device;              // if so, the last two may differ
  };

  // `layers` has, for each value that a layer gives, the layer's position.
  OutputEvaluator(const Graph& graph, const index::PlanT& plan, Parts parts, const std::map<ValueId, size_t>& layers);

  // Whether it looks the value up.
  bool needs(const Value& value) const { return needed_.contains(value.name); }

  void add(const Run& run);
  // For a stream: the outputs of a step that had the package's own state. Once given, these alone decide the figures.
  void add_streamed(std::span<const Tensor> delivered, std::span<const Tensor> source);
  std::vector<OutputReport> conclude() const;

 private:
  std::vector<Tensor> outputs(const Lookup& values, std::span<const Tensor> otherwise) const;
  std::vector<std::vector<size_t>> parts_by_output() const;

  const Graph& graph_;
  const index::PlanT& plan_;
  Parts parts_;
  std::vector<OutputReport> reports_;  // for each part
  std::set<std::string> needed_;
  bool has_streamed_ = false;
};

}  // namespace hexane::compare
