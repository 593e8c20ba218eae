#pragma once

#include <string>
#include <vector>

#include "compiler/engines/engine.h"
#include "compiler/import/onnx/onnx.h"

namespace hexane {

struct LanguageRequest {
  std::optional<int> bits;        // of the weights; none for auto
  std::optional<bool> blockwise;  // for 4 bits on qnn; none leaves it to the chip
  index::Mode mode;
  int64_t prefill_tokens;
  std::optional<int64_t> context;  // none leaves it to the model
  int64_t group;
  std::optional<int64_t> shards;
};

// A model and its options, checked and looked up. Making one is quick, so that mistakes show before any long work.
struct Request {
  Request(const ModelFile& file, const CompileOptions& options);

  ModelFile model;
  std::vector<const EngineCompiler*> engines;
  std::optional<LanguageRequest> language;
  std::vector<Soc> socs;
  Goal goal;
  std::optional<bool> weight_sharing;
  std::vector<ShapesByName> shapes;  // for each method
  std::vector<float> mean;
  std::vector<float> std;
  std::optional<index::ImageFit> fit;

  bool uses_npu() const { return std::ranges::any_of(engines, &EngineCompiler::uses_npu); }
  bool quantises() const { return uses_npu() && goal.recipe.is_integer(); }
  // As --quant-node takes them.
  std::vector<std::string> overrides() const;
};

}  // namespace hexane
