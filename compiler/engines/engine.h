// The compile half of an engine.
#pragma once

#include <optional>
#include <string>

#include "compiler/graph/graph.h"
#include "runtime/package/package.h"
#include "runtime/soc/soc.h"

namespace hexane {

class EngineCompiler {
 public:
  virtual ~EngineCompiler() = default;

  virtual std::string name() const = 0;

  // Whether `compile` takes quantised graphs rather than float ones.
  virtual bool quantised() const = 0;

  // Fails if the engine cannot serve this chip.
  virtual void check(const Soc& soc) const = 0;

  // Why the engine cannot run this node, if it cannot.
  virtual std::optional<std::string> refusal(const Graph& graph, const Node& node) const = 0;

  // Fills in a plan for each method, and what the target needs of the device.
  virtual void compile(std::span<const Graph> methods, const Soc& soc, PackageWriter& package,
                       index::TargetT& target) const = 0;
};

// Records the graph in a partition, all but its program. Returns, for each of the partition's
// values, which of the graph's it is.
std::vector<ValueId> describe(const Graph& graph, index::PartitionT& partition);

}  // namespace hexane
