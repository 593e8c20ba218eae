// The compile half of an engine.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "compiler/import/model_file.h"
#include "compiler/interpreter/observe.h"
#include "compiler/ir/graph.h"
#include "compiler/options.h"
#include "compiler/quant/recipe.h"
#include "compiler/transforms/partition.h"
#include "runtime/base/cache.h"
#include "runtime/package/package.h"
#include "runtime/soc/soc.h"

namespace hexane {

// One target to compile.
struct Job {
  std::span<const Graph> methods;
  // These two are for an integer recipe. They have the same node positions and value ids.
  std::span<const Graph> equalised;  // in float
  std::span<const Graph> quantised;  // within the engine's abilities
  Recipe recipe;
  const Soc& soc;
  bool no_fallback;
  std::optional<bool> weight_sharing;  // none leaves it to the engine
  const Cache* cache;                  // may be null
  const Samples* samples = nullptr;    // the user's typical inputs; null or empty if there are none
};

class EngineCompiler {
 public:
  virtual ~EngineCompiler() = default;

  virtual std::string name() const = 0;

  // If not, it needs neither a chip nor a recipe.
  virtual bool uses_npu() const = 0;

  virtual Abilities abilities(const Soc& /*soc*/) const { return {}; }

  // Whether `--device host` gives the very bits that a chip would.
  virtual bool host_is_exact() const { return true; }

  // Fails if the engine cannot serve this chip with this recipe.
  virtual void check(const Soc& /*soc*/, const Recipe& /*recipe*/) const {}

  // Fills in a plan for each method, and what the target needs of the device.
  virtual void compile(const Job& job, PackageWriter& package, index::TargetT& target) const = 0;

  // What identifies the outside tools that it compiles with, if it uses any.
  virtual std::string toolchain() const { return ""; }

  // If the model was compiled for this engine elsewhere, adds its methods and its one target, and returns true.
  virtual bool wrap(const ModelFile& /*model*/, const CompileOptions& /*options*/, PackageWriter& /*package*/) const {
    return false;
  }
};

void add_method(std::string name, std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                index::IndexT& index);

index::TargetT& add_target(const std::string& engine, const Soc& soc, index::IndexT& index);

void record(const Value& value, index::ValueT& entry);

// Records a piece of the graph in a partition, all but its program. Returns, for each of the partition's values, which
// of the graph's it is.
std::vector<ValueId> describe(const Graph& graph, const Piece& piece, index::PartitionT& partition);

// For --no-fallback: fails if there are any nodes, given by position, with a reason to run on the CPU.
void refuse_fallback(const Graph& graph, const std::map<size_t, std::string>& cpu_reasons);

}  // namespace hexane
