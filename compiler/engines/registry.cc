#include "compiler/engines/registry.h"

#include "compiler/engines/cpu/compiler.h"
#include "compiler/engines/hvx/compiler.h"
#include "compiler/engines/qnn/compiler.h"

namespace hexane {

std::span<const EngineCompiler* const> all_engines() {
  static const std::array engines{&hvx::compiler(), &qnn::compiler(), &cpu::compiler()};
  return engines;
}

const EngineCompiler& find_engine(const std::string& name) {
  const auto found = std::ranges::find(all_engines(), lowercase(name), &EngineCompiler::name);
  if (found != all_engines().end()) return **found;
  fail(Code::kUsage, "unknown engine '{}'; the engines are {}", name, join(all_engines(), ", ", &EngineCompiler::name));
}

}  // namespace hexane
