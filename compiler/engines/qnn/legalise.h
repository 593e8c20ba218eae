// QNN accepts some nodes that it then computes wrongly, without a word. Each case here was seen on its emulator.
#pragma once

#include <map>
#include <string>

#include "compiler/graph/graph.h"

namespace hexane::qnn {

// Rewrites such nodes where it can. Returns the rest, by position, with the reasons why they must run on the CPU.
std::map<size_t, std::string> legalise(Graph& graph);

}  // namespace hexane::qnn
