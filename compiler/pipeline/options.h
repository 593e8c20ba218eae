#pragma once

#include <functional>
#include <string>
#include <vector>

#include "app/files/labels.h"
#include "compiler/engines/engine.h"
#include "compiler/import/onnx/onnx.h"

namespace hexane {

// What the user asks for, as they typed it.
struct CompileOptions {
  Path model;
  Path output;  // by default the model's name with .hxn, in the current folder
  std::vector<std::string> socs;
  Path soc_file;
  std::vector<std::string> engines;  // by default hvx, or qnn for a context binary
  std::string recipe = "auto";
  std::vector<std::string> node_recipes;  // PATTERN=RECIPE
  std::optional<double> target_sqnr;
  std::vector<Path> calibration;
  std::vector<std::string> shapes;  // NAME=1x3x224x224; a name that is given again starts another method
  std::vector<float> mean;
  std::vector<float> std;
  std::string fit;  // crop or stretch; by default as the outputs suggest
  Path labels;
  bool no_fallback = false;
  // For a language model.
  std::string mode;  // by default hybrid
  std::optional<int64_t> prefill_tokens;
  std::optional<int64_t> context;
  std::optional<int64_t> group;
  std::optional<int64_t> shards;
  // For qnn.
  std::string weight_sharing = "auto";
  bool use_cache = true;
  Path cache_folder;
  // For a bare context binary. Inputs and outputs are NAME=float32:1x3x224x224.
  std::string graph = "forward";
  std::vector<std::string> graph_inputs;
  std::vector<std::string> graph_outputs;

  std::function<void(std::string_view activity, size_t done, size_t total)> progress = [](auto...) {};
};

struct LanguageRequest {
  std::optional<int> bits;        // of the weights; none for auto
  std::optional<bool> blockwise;  // for 4 bits on qnn; none leaves it to the chip
  index::Mode mode;
  int64_t prefill_tokens;
  std::optional<int64_t> context;  // none leaves it to the model
  int64_t group;
  std::optional<int64_t> shards;
};

// The same, checked and looked up. Making one is quick, so that mistakes show before any long work.
struct Request {
  explicit Request(const CompileOptions& options);

  std::vector<const EngineCompiler*> engines;
  std::optional<LanguageRequest> language;
  Path output;
  std::vector<Soc> socs;
  Goal goal;
  std::optional<bool> weight_sharing;
  std::vector<ShapesByName> shapes;  // for each method
  std::vector<float> mean;
  std::vector<float> std;
  std::optional<index::ImageFit> fit;
  Labels labels;
  std::vector<TensorSpec> graph_inputs;
  std::vector<TensorSpec> graph_outputs;

  bool uses_npu() const { return std::ranges::any_of(engines, &EngineCompiler::uses_npu); }
  bool quantises() const { return uses_npu() && goal.recipe.is_integer(); }
  // As --quant-node takes them.
  std::vector<std::string> overrides() const;
};

}  // namespace hexane
