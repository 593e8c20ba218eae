#pragma once

#include "compiler/options.h"

namespace hexane {

// Records what each input is like in the samples, so that a run can tell an input that is unlike them. The methods and
// the preprocessing must be there already. Fails for a sample that fits no method.
void record_input_statistics(const CalibrationData& data, index::IndexT& index);

}  // namespace hexane
