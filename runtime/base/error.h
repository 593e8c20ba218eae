// An error is a code to act on and a sentence that names the thing, the value found, the rule broken and what to do.
#pragma once

#include <stdexcept>
#include <string>

#include "runtime/base/text.h"

namespace hexane {

// These are also the command's exit codes and the C API's statuses.
enum class Code { kFailed = 1, kUsage = 2, kDoesNotFit = 3, kTimedOut = 4 };

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }
  void add_context(std::string_view context) {
    runtime_error::operator=(runtime_error(formatted("{}: {}", context, what())));
  }

 private:
  Code code_;
};

template <typename... Arguments>
[[noreturn]] void fail(Code code, fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Error(code, format_arguments(pattern, fmt::make_format_args(arguments...)));
}

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  fail(Code::kFailed, pattern, std::forward<Arguments>(arguments)...);
}

// Any exception as an Error.
inline Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  return {Code::kFailed, dynamic_cast<const std::bad_alloc*>(&exception) ? "out of memory" : exception.what()};
}

// Runs `body`, and puts `context` before the message of any failure. An Error keeps its type.
auto within(std::string_view context, auto body) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(context);
    throw;
  } catch (const std::exception& exception) {
    fail("{}: {}", context, as_error(exception).what());
  }
}

}  // namespace hexane
