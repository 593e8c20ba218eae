#include "compiler/pipeline/compile.h"

#include "cli/inspect.h"
#include "cli/terminal.h"

namespace hexane::cli {

CompileOptions CompileArguments::resolved() const {
  CompileOptions options = static_cast<const CompileOptions&>(*this);
  for (std::string& soc : options.socs) {
    if (lowercase(soc) == "auto") soc = hexane::device::detect_soc(device, SocTable(soc_file)).name;
  }
  return options;
}

void compile(const CompileArguments& arguments, bool json) {
  CompileOptions options = arguments.resolved();
  options.progress = show_progress;
  const Compiled compiled = hexane::compile(options);
  inspect_open({.file = compiled.file, .soc = {}, .soc_file = {}}, compiled.package, json);
}

}  // namespace hexane::cli
