#pragma once

#include "compiler/quant/mixed_precision/cost_model.h"

namespace hexane::hvx {

// In packets, of all threads together.
const CostModel& cost_model();

}  // namespace hexane::hvx
