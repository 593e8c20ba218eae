// Notes and debugging messages, which go to one handler for the whole process.
#pragma once

#include <functional>
#include <string>

#include "runtime/base/text.h"

namespace hexane::log {

// A note is something that the user should know although the work goes on.
enum class Level { kDebug = 0, kNote = 1 };

using Handler = std::function<void(Level, const std::string&)>;

// An empty handler restores the default, which writes notes to stderr.
void set_handler(Handler handler);

void write(Level level, const std::string& message);

template <typename... Arguments>
void note(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  write(Level::kNote, formatted(pattern, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void debug(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  write(Level::kDebug, formatted(pattern, std::forward<Arguments>(arguments)...));
}

}  // namespace hexane::log
