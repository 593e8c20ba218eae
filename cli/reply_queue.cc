#include "cli/reply_queue.h"

#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane::cli {

std::optional<Json> PendingReply::next(const std::function<bool()>& client_has_gone) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return has_ended_ || !chunks_.empty(); })) {
    if (client_has_gone()) return std::nullopt;
  }
  if (chunks_.empty() && failure_) std::rethrow_exception(failure_);
  if (chunks_.empty()) return std::nullopt;
  Json chunk = std::move(chunks_.front());
  chunks_.pop_front();
  return chunk;
}

void PendingReply::update(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  change();
  changed_.notify_one();
}

void PendingReply::compute(llm::Context& context) {
  try {
    completion_.run(
        context, [&](const Json& chunk) { update([&] { chunks_.push_back(chunk); }); }, [&] { return !is_cancelled_; });
  } catch (const std::exception& error) {
    log::note("a reply failed: {}", as_error(error).what());
    update([&] { failure_ = std::current_exception(); });
  }
}

std::shared_ptr<PendingReply> ReplyQueue::add(Completion completion) {
  const std::lock_guard lock(mutex_);
  std::erase_if(waiting_, [](const auto& reply) { return reply->is_cancelled_.load(); });
  if (waiting_.size() + (current_ && !current_->is_cancelled_ ? 1 : 0) > max_waiting_) return nullptr;
  const auto reply = waiting_.emplace_back(std::make_shared<PendingReply>(std::move(completion)));
  added_.notify_one();
  return {reply.get(), [reply](PendingReply*) { reply->is_cancelled_ = true; }};
}

void ReplyQueue::work(llm::Context& context) {
  for (std::unique_lock lock(mutex_);;) {
    added_.wait(lock, [&] { return !waiting_.empty(); });
    current_ = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    if (!current_->is_cancelled_) current_->compute(context);
    lock.lock();
    // Under the lock, so that the reply's place in the queue is free before its client sees the end and asks again.
    current_->update([&] { current_->has_ended_ = true; });
    current_.reset();
  }
}

}  // namespace hexane::cli
