#include "compiler/pipeline/compile.h"

#include "cli/commands.h"
#include "cli/terminal.h"

namespace hexane::cli {

void compile(CompileOptions options, bool json) {
  options.progress = show_progress;
  inspect({.file = hexane::compile(options), .soc = {}, .soc_file = {}}, json);
}

}  // namespace hexane::cli
