#include "runtime/soc/architecture.h"

#include <ranges>

#include "runtime/base/error.h"

namespace hexane {

std::span<const Architecture> architectures() {
  static constexpr Architecture kTable[] = {
      {68, false, false, false, 10}, {69, false, false, true, 10}, {73, true, true, true, 0},
      {75, true, true, true, 0},     {79, true, true, true, 0},    {81, true, true, true, 0},
  };
  return kTable;
}

const Architecture& architecture_for(int version) {
  for (const Architecture& architecture : architectures() | std::views::reverse) {
    if (architecture.version <= version) return architecture;
  }
  fail("Hexagon v{} is too old: the NPU engines need v{} or newer; use {}", version, architectures().front().version,
       option_text("engine", "cpu"));
}

std::string skel_name(int version) { return formatted("libhexane_v{}_skel.so", architecture_for(version).version); }

}  // namespace hexane
