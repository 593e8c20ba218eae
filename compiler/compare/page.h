#pragma once

#include <string>

#include "compiler/compare/report.h"

namespace hexane::compare {

// One HTML page that needs nothing else: the verdict, a plot and the table.
std::string page_of(const Report& report);

}  // namespace hexane::compare
