// std::barrier, or a replacement where it does not work.
#pragma once

#include <barrier>
#include <condition_variable>
#include <mutex>

namespace hexane {

#if defined(__linux__) || !defined(__GLIBCXX__)

using Barrier = std::barrier<>;

#else

// Without futexes, libstdc++ 12's std::barrier loses wake-ups, and hangs.
class Barrier {
 public:
  explicit Barrier(size_t threads) : threads_(threads) {}

  void arrive_and_wait() {
    std::unique_lock lock(mutex_);
    const size_t round = round_;
    ++waiting_;
    open_if_full();
    opened_.wait(lock, [&] { return round_ != round; });
  }

  void arrive_and_drop() {
    const std::lock_guard lock(mutex_);
    --threads_;
    open_if_full();
  }

 private:
  void open_if_full() {
    if (waiting_ < threads_) return;
    waiting_ = 0;
    ++round_;
    opened_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable opened_;
  size_t threads_;
  size_t waiting_ = 0;
  size_t round_ = 0;
};

#endif

}  // namespace hexane
