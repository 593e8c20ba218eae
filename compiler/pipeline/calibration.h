#pragma once

#include "compiler/pipeline/options.h"
#include "compiler/quant/calibrate.h"

namespace hexane {

// The user's calibration samples. They are read afresh for each pass, so memory does not grow with their number.
class CalibrationSet {
 public:
  CalibrationSet(const CompileOptions& options, const index::PreprocessingT& preprocessing, std::vector<Path> paths);

  // Runs each sample through every method that it fits.
  void measure(std::span<const Graph> methods, Calibrator::Pass pass, Statistics& statistics) const;

 private:
  const CompileOptions& options_;
  const index::PreprocessingT& preprocessing_;
  std::vector<Path> paths_;
};

}  // namespace hexane
