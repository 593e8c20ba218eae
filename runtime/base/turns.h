// A lock that goes to the most urgent of those who wait for it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

namespace hexane {

struct Urgency {
  using Clock = std::chrono::steady_clock;

  int priority = 0;  // a higher one goes first
  std::optional<Clock::time_point> deadline = {};

  bool is_late() const { return deadline && Clock::now() >= *deadline; }

  // Waits until `is_ready`, or the deadline. Returns whether it is ready.
  bool wait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, auto is_ready) const {
    if (deadline) return changed.wait_until(lock, *deadline, is_ready);
    changed.wait(lock, is_ready);
    return true;
  }
};

[[noreturn]] void fail_as_late();

// Equal priorities go in the order of their arrival. Waiting allocates nothing.
class Turns {
 public:
  class Turn {
   public:
    // Fails if the deadline comes first.
    Turn(Turns& turns, const Urgency& urgency);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    friend Turns;
    Turns& turns_;
    const int priority_;
    Turn* next_ = nullptr;
  };

  size_t waiting();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Turn* waiting_ = nullptr;  // a list, in the order of their turns
  bool is_taken_ = false;
};

}  // namespace hexane
