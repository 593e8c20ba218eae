#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/engines/engine.h"
#include "compiler/formats/onnx/onnx.h"

namespace hexane {

// What the user asks for, as they typed it.
struct CompileOptions {
  Path model;
  Path output;  // by default the model's name with .hxn, in the current folder
  std::vector<std::string> socs;
  Path soc_file;
  std::vector<std::string> engines = {"hvx"};
  std::string recipe = "auto";
  std::vector<Path> calibration;
  std::vector<std::string> shapes;  // NAME=1x3x224x224; a name that is given again starts another method
  std::vector<float> mean;
  std::vector<float> std;
  std::string fit;  // crop or stretch; by default as the outputs suggest
  Path labels;
  std::function<void(std::string_view activity, size_t done, size_t total)> progress = [](auto...) {};
};

// The same, checked and looked up. Making one is quick, so that mistakes show before any long work.
struct Request {
  explicit Request(const CompileOptions& options);

  Path output;
  std::vector<Soc> socs;
  std::vector<const EngineCompiler*> engines;
  std::string recipe;                // empty if no engine quantises
  std::vector<ShapesByName> shapes;  // for each method
  std::vector<float> mean;
  std::vector<float> std;
  std::optional<index::ImageFit> fit;
  std::vector<std::string> labels;
};

}  // namespace hexane
