#include "runtime/base/turns.h"

#include <utility>

#include "runtime/base/error.h"

namespace hexane {

void fail_as_late() { fail(Code::kTimedOut, "the run did not finish within its time-out, and was given up"); }

Turns::Turn::Turn(Turns& turns, const Urgency& urgency) : turns_(turns), priority_(urgency.priority) {
  std::unique_lock lock(turns.mutex_);
  Turn** link = &turns.waiting_;
  while (*link != nullptr && (*link)->priority_ >= priority_) link = &(*link)->next_;
  next_ = std::exchange(*link, this);

  urgency.wait(turns.changed_, lock, [&] { return !turns.is_taken_ && turns.waiting_ == this; });
  for (link = &turns.waiting_; *link != this;) link = &(*link)->next_;
  *link = next_;
  if (urgency.is_late()) {
    turns.changed_.notify_all();
    fail_as_late();
  }
  turns.is_taken_ = true;
}

Turns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  turns_.is_taken_ = false;
  turns_.changed_.notify_all();
}

size_t Turns::waiting() {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (const Turn* turn = waiting_; turn != nullptr; turn = turn->next_) ++count;
  return count;
}

}  // namespace hexane
