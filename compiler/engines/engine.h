// The compile half of an engine.
#pragma once

#include <set>

#include <map>
#include <optional>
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

struct Target {
  const Soc& soc;
  index::TargetT& entry;  // in the package
};

// The methods of a model, to compile for chips on which the engine has the same capabilities.
struct Job {
  std::span<const Graph> methods;
  // These two are for an integer recipe. They have the same node positions and value ids.
  std::span<const Graph> equalised;  // in float, for the nodes that run on the CPU
  std::span<const Graph> quantised;  // within the engine's capabilities
  const CompileOptions& options;
  Recipe recipe;
  std::optional<bool> weight_sharing;  // none leaves it to the engine
  const Cache* cache;                  // may be null
  const Samples* samples;              // the user's typical inputs; null or empty if there are none
  std::vector<Target> targets = {};
};

class EngineCompiler {
 public:
  virtual ~EngineCompiler() = default;

  virtual std::string name() const = 0;
  // If not, it needs neither a chip nor a recipe.
  virtual bool uses_npu() const = 0;
  // Whether `--device host` gives the very bits that a chip would.
  virtual bool host_is_exact() const { return true; }
  // Whether it alone obeys this flag.
  virtual bool owns_flag(std::string_view /*flag*/) const { return false; }

  // Whether nodes of this op are to be decomposed for it.
  virtual bool decomposes(Op op) const { return info(op).is(Trait::kFused); }
  // How such a graph is to be quantised for this chip.
  virtual Capabilities capabilities(const Soc& /*soc*/, const Graph& /*method*/) const { return {}; }

  // These fail, before any long work, if the engine cannot serve this chip with this recipe; or a language model whose
  // weights have these encodings.
  virtual void check(const Soc& /*soc*/, const Recipe& /*recipe*/) const {}
  virtual void check_decoder(const Graph& /*quantised*/, const CompileOptions& /*options*/) const {}
  // Fills in each target: a plan for each method, and what it needs of the device. Every node is lowered or refused.
  // One that is refused runs on the CPU, with the reason recorded; but if the graph has state, this throws Unsupported.
  virtual void compile(const Job& job, PackageWriter& package) const = 0;
  // For an engine whose packages do not show a language model's inner values: those of these names, by simulation.
  virtual TextTrace simulate_decoder(const Graph& /*quantised*/, const Soc& /*soc*/,
                                     const std::vector<int32_t>& /*tokens*/,
                                     const std::set<std::string>& /*names*/) const {
    return {};
  }

  // What identifies the outside tools that it compiles with, if it uses any.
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

// Records a piece of the graph in a partition, all but its program. Returns, for each of the partition's values, which
// of the graph's it is.
std::vector<ValueId> describe(const Graph& graph, const Partition& piece, index::PartitionT& partition);

// For --no-fallback: fails if there are any nodes, given by position, with a reason to run on the CPU.
void refuse_fallback(const Graph& graph, const std::map<size_t, std::string>& cpu_reasons);

}  // namespace hexane
