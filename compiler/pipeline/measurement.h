// What a package was measured to give, and what its user is told of that.
#pragma once

#include "compiler/quant/quantiser.h"
#include "runtime/package/package.h"

namespace hexane {

struct Measurement {
  Verdict verdict;
  size_t samples;
  bool is_of_engine;  // or else ONNX Runtime stood in for it
};

// If so, its own rounding may be what the package differs by, which is not Hexane's to mend.
bool has_own_encodings(std::span<const Graph> methods);

// Fills in the target's figure and notes. Fails if the user left all to auto, and a part is still not usable.
// `decision` is null if nothing was quantised.
void report(const Measurement& measurement, const Decision* decision, const Goal& goal, std::span<const Graph> methods,
            index::TargetT& target);

}  // namespace hexane
