// Holds a package against the float model, layer by layer. docs/compare.md explains the method.
#pragma once

#include "compiler/compare/report.h"
#include "compiler/interpreter/samples.h"
#include "runtime/base/progress.h"
#include "runtime/session/session.h"

namespace hexane::compare {

struct Options {
  Path model;
  double min_sqnr;  // an output below it has gone wrong
  Progress progress;
  std::vector<std::string> adapters = {};  // as --lora gave them to the compile
};

// The samples have one method, which stands for the package's `method`. A language model's are texts of any length, as
// token ids, of which only the start is compared.
Report compare(Session& session, size_t method, const Samples& samples, const Options& options);

}  // namespace hexane::compare
