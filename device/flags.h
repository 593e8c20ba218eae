#pragma once

#include <algorithm>

#include "runtime/base/text.h"

namespace hexane::device {

// The OptionSpelling of `hexane` and `hexane-run`: "--soc SA8295".
inline std::string as_flag(std::string_view name, std::string_view value) {
  if (name == "a log handler") return "-v";
  if (name == "output") return "-o";
  std::string flag(name == "performance_mode" ? "htp_performance_mode" : name);
  std::ranges::replace(flag, '_', '-');
  return formatted("--{}{}{}", flag, value.empty() ? "" : " ", value);
}

}  // namespace hexane::device
