// What a compile has been asked for.
#pragma once

#include <vector>

#include "compiler/engines/engine.h"
#include "compiler/import/onnx/onnx.h"

namespace hexane {

struct LanguageRequest {
  std::optional<int> bits;        // of the weights; none for auto
  std::optional<bool> blockwise;  // for 4 bits with static scales; none leaves it to the chip
  std::optional<int> kv_bits;     // these two are none for auto
  std::optional<bool> coarse_head;
  index::Mode mode;
};

struct CameraRequest {
  std::string input;  // empty for the model's only image
  index::PixelFormat format;
  uint32_t width;
  uint32_t height;
  index::ColourSpace colour_space;
};

// A model and its options, checked and looked up. Making one is quick, so that mistakes show before any long work.
struct Request {
  Request(const ModelFile& file, const CompileOptions& given);

  ModelFile model;
  const CompileOptions& options;
  std::vector<const EngineCompiler*> engines;
  std::optional<LanguageRequest> language;
  std::vector<Soc> socs;
  Goal goal;
  std::optional<bool> weight_sharing;
  std::vector<ShapesByName> shapes;  // for each method
  std::vector<float> mean;
  std::vector<float> std;
  std::optional<index::ImageFit> fit;
  std::vector<CameraRequest> cameras;
  LengthsByName max_lengths;

  bool uses_npu() const { return std::ranges::any_of(engines, &EngineCompiler::uses_npu); }
  bool quantises() const { return uses_npu() && goal.recipe.is_integer(); }
  // Fails unless every engine can serve every chip. If no chip is given, as none is needed without an NPU, adds one
  // that has no name.
  void settle_chips();
};

}  // namespace hexane
