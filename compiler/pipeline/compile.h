#pragma once

#include "compiler/pipeline/options.h"

namespace hexane {

struct Compiled {
  Path file;
  Package package;  // read back from it
};

Compiled compile(const CompileOptions& options);

}  // namespace hexane
