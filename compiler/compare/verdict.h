#pragma once

#include "compiler/compare/report.h"

namespace hexane::compare {

// Fills in the verdict, and each layer's blame.
void reach_verdict(Report& report);

}  // namespace hexane::compare
