// The queue of requests for the model. Replies are buffered, so that the model never waits for a slow client.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "cli/completion.h"

namespace hexane::cli {

// Shared by the model's thread and the client's.
class PendingReply {
 public:
  explicit PendingReply(Completion completion) : completion_(std::move(completion)) {}

  // Waits for the next chunk of a stream, or for the one reply. Gives none at the end, or once the client has gone.
  // Fails if the model did.
  std::optional<Json> next(const std::function<bool()>& client_has_gone);

 private:
  friend class ReplyQueue;
  void compute(llm::Context& context);
  void update(const std::function<void()>& change);

  Completion completion_;
  std::atomic<bool> is_cancelled_ = false;  // if so, the model stops after its current step
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Json> chunks_;
  bool has_ended_ = false;
  std::exception_ptr failure_;
};

class ReplyQueue {
 public:
  explicit ReplyQueue(size_t max_waiting) : max_waiting_(max_waiting) {}

  // Null if the queue is full. The reply is cancelled once the pointer and its copies are gone.
  std::shared_ptr<PendingReply> add(Completion completion);

  // Computes the replies in the order that they came in.
  [[noreturn]] void work(llm::Context& context);

 private:
  const size_t max_waiting_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::shared_ptr<PendingReply>> waiting_;
  std::shared_ptr<PendingReply> current_;
};

}  // namespace hexane::cli
