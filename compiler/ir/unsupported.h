// An engine's refusal of a node. Only this sends a node to the CPU, so a bug in the compiler never becomes a fallback.
#pragma once

#include "runtime/base/error.h"

namespace hexane {

class Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& reason) : Error(Code::kFailed, reason) {}
};

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Unsupported(format_arguments(pattern, fmt::make_format_args(arguments...)));
}

}  // namespace hexane
