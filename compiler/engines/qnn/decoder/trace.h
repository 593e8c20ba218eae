// A context binary shows only its outputs, so the values within a language model's layers come from here.
#pragma once

#include <set>

#include "compiler/interpreter/tokens.h"
#include "runtime/soc/soc.h"

namespace hexane::qnn {

// Runs the chip's form of a quantised model on the CPU, a layer at a time, and gives the values of these names.
TextTrace trace_layers(const Graph& quantised, const Soc& soc, const std::vector<int32_t>& tokens,
                       const std::set<std::string>& names);

}  // namespace hexane::qnn
