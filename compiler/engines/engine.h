// The compile half of an engine.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "compiler/import/model_file.h"
#include "compiler/interpreter/tokens.h"
#include "compiler/ir/graph.h"
#include "compiler/options.h"
#include "compiler/quant/recipe.h"
#include "compiler/transforms/partition.h"
#include "runtime/base/cache.h"
#include "runtime/package/package.h"
#include "runtime/soc/soc.h"

namespace hexane {

class EngineCompiler;

struct Target {
  const Soc& soc;
  index::TargetT& entry;  // in the package
};

// The methods of a model, to compile for chips on which the engine has the same capabilities.
struct Job {
  std::span<const Graph> methods;
  // These two exist under an integer recipe. They share their node positions and value ids.
  std::span<const Graph> equalised;  // in float, for the nodes that run on the CPU
  std::span<const Graph> quantised;  // within the engine's capabilities
  const CompileOptions& options;
  Recipe recipe;
  std::optional<bool> weight_sharing;  // none leaves it to the engine
  const Cache* cache;                  // may be null
  const Samples* samples;              // the user's typical inputs; null or empty if there are none
  const EngineCompiler& fallback;      // takes the nodes that the engine refuses
  std::vector<Target> targets = {};
};

class EngineCompiler {
 public:
  virtual ~EngineCompiler() = default;

  virtual std::string name() const = 0;
  // An engine that does not use the NPU needs neither a chip nor a recipe.
  virtual bool uses_npu() const = 0;
  // Whether `--device host` gives the very bits that a chip would.
  virtual bool host_is_exact() const { return true; }
  // Whether a language model gives the same tokens however many a step takes, and so in every mode.
  virtual bool modes_agree() const { return false; }
  // Whether its products run on the NPU's matrix unit, and not on the vector units.
  virtual bool uses_matrix_unit() const { return false; }
  // Whether it can run a CameraFrame node.
  virtual bool takes_frames() const { return false; }
  // Whether this is the only engine that obeys the flag.
  virtual bool owns_flag(std::string_view /*flag*/) const { return false; }

  // Whether the engine needs nodes of this op decomposed.
  virtual bool decomposes(Op op) const { return info(op).is(Trait::kFused); }
  // What the quantiser may use, for this method on this chip.
  virtual Capabilities capabilities(const Soc& /*soc*/, const Graph& /*method*/) const { return {}; }

  // These two fail before any long work: if the engine cannot serve this chip with this recipe, or cannot run a
  // language model whose weights have these encodings.
  virtual void check(const Soc& /*soc*/, const Recipe& /*recipe*/) const {}
  virtual void check_decoder(const Graph& /*quantised*/, const CompileOptions& /*options*/) const {}
  // Fills in each target: a plan for each method, and what the plan needs of the device. Every node is lowered or
  // refused. A refused node runs on the CPU, with the reason recorded; in a graph with state, it throws Unsupported.
  virtual void compile(const Job& job, PackageWriter& package) const = 0;
  // For the engine that others fall back to: stores one partition of a float graph.
  virtual void compile_fallback(const Graph& /*graph*/, const Partition& /*partition*/, PackageWriter& /*package*/,
                                index::PartitionT& /*entry*/) const {
    fail("the {} engine is no fallback", name());
  }
  // Simulates the named inner values of a language model, for an engine whose packages cannot show them.
  virtual TextTrace simulate_decoder(const Graph& /*quantised*/, const Soc& /*soc*/,
                                     const std::vector<int32_t>& /*tokens*/,
                                     const std::set<std::string>& /*names*/) const {
    return {};
  }

  // Identifies the outside tools that the engine compiles with, for the cache's key. Empty if it uses none.
  virtual std::string toolchain() const { return ""; }

  // If the model was compiled for this engine elsewhere, adds its methods and its one target, and returns true.
  virtual bool wrap(const ModelFile& /*model*/, const CompileOptions& /*options*/, PackageWriter& /*package*/) const {
    return false;
  }
};

inline bool any_decomposes(std::span<const EngineCompiler* const> engines, Op op) {
  return std::ranges::any_of(engines, [&](const EngineCompiler* engine) { return engine->decomposes(op); });
}

void add_method(std::string name, std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                index::IndexT& index);

std::unique_ptr<index::TargetT> new_target(const std::string& engine, const Soc& soc);

void record(const Value& value, index::ValueT& entry);

// Records a partition in its entry in the package, all but its program. Returns the id in the graph of each of the
// entry's values.
std::vector<ValueId> describe(const Graph& graph, const Partition& partition, index::PartitionT& entry);

// For --no-fallback: fails if any node has a reason to run on the CPU. The reasons are by node position.
void refuse_fallback(const Graph& graph, const std::map<size_t, std::string>& cpu_reasons);

}  // namespace hexane
