// Holds a package against the float model, layer by layer. docs/compare.md explains the method.
#pragma once

#include <functional>
#include <span>

#include "compiler/compare/report.h"
#include "compiler/interpreter/observe.h"
#include "runtime/base/progress.h"
#include "runtime/session/session.h"

namespace hexane::compare {

struct Options {
  Path model;
  double min_sqnr;  // an output below it has gone wrong
  Progress progress;
};

// The samples have one method, which stands for the package's `method`.
Report compare(Session& session, size_t method, const Samples& samples, const Options& options);

// With no layers or verdict yet.
Report start_report(const Session& session, const Options& options, size_t method, size_t samples,
                    uint64_t source_hash);

}  // namespace hexane::compare
