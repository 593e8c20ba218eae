// A context binary shows only its outputs, so the values within a language model's layers come from here.
#pragma once

#include "compiler/quant/static_decoder.h"
#include "runtime/soc/soc.h"

namespace hexane::qnn {

// Runs the chip's quantised graph on the CPU, a layer at a time. The values are those of the weights' own checkpoint.
TextTrace trace_layers(const StaticDecoder& weights, const Soc& soc, const std::vector<int32_t>& tokens,
                       const std::function<bool(const std::string&)>& is_wanted);

}  // namespace hexane::qnn
