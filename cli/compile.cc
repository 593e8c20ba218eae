#include "compiler/pipeline/compile.h"

#include "cli/inspect.h"
#include "cli/terminal.h"

namespace hexane::cli {

void compile(CompileOptions options, bool json) {
  options.progress = show_progress;
  const Compiled compiled = hexane::compile(options);
  inspect_open({.file = compiled.file, .soc = {}, .soc_file = {}}, compiled.package, json);
}

}  // namespace hexane::cli
