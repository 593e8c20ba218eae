#include "compiler/interpreter/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>
#include <vector>

namespace hexane {

void parallel_for(size_t count, const std::function<void(size_t)>& task) {
  static const size_t cores = std::thread::hardware_concurrency();
  thread_local bool is_in_task = false;
  const size_t threads = is_in_task ? 1 : std::min(count, cores);
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    const bool was_in_task = std::exchange(is_in_task, is_in_task || threads > 1);
    for (size_t number = next++; number < count; number = next++) {
      try {
        task(number);
      } catch (...) {
        errors[number] = std::current_exception();
        next = count;
      }
    }
    is_in_task = was_in_task;
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  work();
  helpers.clear();  // which waits for them
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace hexane
