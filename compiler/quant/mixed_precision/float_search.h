// auto's search for the nodes that no integer width can serve, such as those between a spectrum's power and its Log.
#pragma once

#include "compiler/quant/mixed_precision/width_search.h"

namespace hexane {

// The names of the fewest nodes that must stay in float, with all others at their widest, for the noise to be within
// `allowed`. Empty if no choice of nodes does that. The model needs histograms of all its activations.
std::set<std::string> fewest_float_nodes(Calibrated& model, const Capabilities& capabilities, const Trial& trial,
                                         double allowed, size_t most_trials);

}  // namespace hexane
