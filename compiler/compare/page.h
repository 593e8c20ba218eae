#pragma once

#include <string>

#include "compiler/compare/report.h"
#include "runtime/base/output.h"

namespace hexane::compare {

// One HTML page that needs nothing else: the verdict, a plot and the table.
std::string page_of(const Report& report);

FileKind page_file();

}  // namespace hexane::compare
