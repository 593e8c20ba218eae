// What the steps of compile.cc work on.
#pragma once

#include "compiler/pipeline/request.h"
#include "compiler/quant/mixed_precision/candidates.h"
#include "runtime/session/session.h"

namespace hexane {

// The targets of one engine whose chips quantise alike, so that one quantisation serves them all.
struct TargetGroup {
  const EngineCompiler* engine;
  Capabilities capabilities;
  std::vector<std::pair<size_t, const Soc*>> chips;  // each with its target's position in the package
};

struct Compilation {
  const Request& request;
  const Cache* cache;  // may be null

  std::vector<Graph> methods = {};     // in float, after the passes
  std::vector<QuantHints> hints = {};  // for each
  std::vector<TargetGroup> groups = {};
  PackageWriter header = {};                         // all of the package but its targets
  std::unique_ptr<const Samples> samples = nullptr;  // the user's, for a model of tensors
  std::map<std::string, int> dump_counts = {};       // by method

  // For --dump-graphs: writes the graph as text, to a file named like 03-fuse_patterns.forward.txt.
  void dump(std::string_view step, const Graph& graph);

  // Has the group's engine add its targets. `quantised` is null for a float recipe.
  void lower(const TargetGroup& group, const Quantised* quantised, PackageWriter& package);
};

std::vector<TargetGroup> group_targets(const Request& request, const Graph& method);

// All that differs between a model of tensors and a language model: where its graphs and samples come from, which
// recipes it has, and how its accuracy is evaluated.
class Model {
 public:
  virtual ~Model() = default;

  // Of the model's files.
  virtual uint64_t hash() const = 0;
  // A graph for each method.
  virtual std::vector<Graph> import() = 0;
  // Completes the header, reads the samples, and does the calibration that all groups share. Whatever can be refused
  // before long work is refused here.
  virtual void calibrate() = 0;
  // Null for a float recipe.
  virtual std::shared_ptr<const Quantised> quantise(const TargetGroup& group) = 0;
  // Runs the package on samples that took no part in making it, and notes the figures in it. Returns false if they have
  // made `auto` choose otherwise, so that the package must be built again.
  virtual bool accept(PackageWriter& package) = 0;
};

std::unique_ptr<Model> tensor_model(Compilation& compilation);
std::unique_ptr<Model> language_model(Compilation& compilation);

// In compile.cc.
PackageWriter run_pipeline(Compilation& compilation, Model& model);

// One target of a package that is still being built. The writer must outlive the session.
Session open_target(PackageWriter& package, size_t target, Device::Kind kind, const Soc& soc);

}  // namespace hexane
