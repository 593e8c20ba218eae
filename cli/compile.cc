#include "compiler/pipeline/compile.h"

#include "cli/inspect.h"
#include "cli/terminal.h"

namespace hexane::cli {

void compile(CompileArguments options, bool json) {
  for (std::string& soc : options.socs) {
    if (lowercase(soc) == "auto") soc = device::detect_soc(options.device, SocTable(options.soc_file)).name;
  }
  options.progress = show_progress;
  const Compiled compiled = hexane::compile(options);
  inspect_open({.file = compiled.file, .soc = {}, .soc_file = {}}, compiled.package, json);
}

}  // namespace hexane::cli
