#pragma once

#include "app/files/input_list.h"
#include "runtime/package/package.h"

namespace hexane {

// Records what each input is like in the samples, so that a run can tell an input that is unlike them. The methods and
// the preprocessing must be there already. Fails for a file that fits no method.
void record_input_statistics(const std::vector<SampleFiles>& files, index::IndexT& index);

}  // namespace hexane
