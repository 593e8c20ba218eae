// What the runtime and its tools need to know of a package's nodes, which record only the names of their ops.
#pragma once

#include "runtime/package/package.h"

namespace hexane {

enum class NodeTrait {
  kReshapes,        // its output has its first input's elements, in their order
  kKeepsNumbers,    // its output has its first input's numbers, perhaps in another order or type
  kRearranges,      // it moves or resamples elements, which keep their meaning
  kTakesIndices,    // as its second input
  kNoHiddenBounds,  // its output has no bounds but 0, -1 and 1, as a Clip's has
  kSigmoid,
  kAdds,
  kMatMul,  // of two activations, or of one by weights
  kAttends,
  kOpaque,  // it stands for a graph that was compiled elsewhere
};

bool has_trait(const index::NodeT& node, NodeTrait trait);

}  // namespace hexane
