#include "runtime/base/log.h"

#include <cstdio>
#include <mutex>

namespace hexane::log {
namespace {

std::mutex mutex;
Handler current;

}  // namespace

void set_handler(Handler handler) {
  const std::lock_guard lock(mutex);
  current = std::move(handler);
}

void write(Level level, const std::string& message) {
  const std::lock_guard lock(mutex);
  if (current) {
    current(level, one_line(message));
  } else if (level == Level::kNote) {
    std::fprintf(stderr, "hexane: %s\n", one_line(message).c_str());
  }
}

}  // namespace hexane::log
