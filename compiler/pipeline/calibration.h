#pragma once

#include "compiler/pipeline/options.h"
#include "compiler/quant/calibrate.h"

namespace hexane {

// Runs each calibration sample, one at a time, through every method that it fits.
Statistics calibrate(std::span<const Graph> methods, const CompileOptions& options,
                     const index::PreprocessingT& preprocessing);

}  // namespace hexane
