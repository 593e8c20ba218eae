#include "runtime/session/run_queue.h"

namespace hexane {
namespace {

std::optional<Error> error_of(const auto& body) {
  try {
    body();
    return std::nullopt;
  } catch (const std::exception& exception) {
    return as_error(exception);
  }
}

}  // namespace

std::optional<Urgency::Clock::time_point> deadline_after(double milliseconds) {
  constexpr double kYear = 365 * 24 * 3600e3;
  if (!(milliseconds >= 0)) fail(Code::kUsage, "a time-out cannot be {} ms", milliseconds);
  if (milliseconds == 0 || milliseconds > kYear) return std::nullopt;
  return Urgency::Clock::now() +
         std::chrono::ceil<Urgency::Clock::duration>(std::chrono::duration<double, std::milli>(milliseconds));
}

void RunQueue::Shared::add_priority(int priority) {
  priorities.insert(priority);
  highest_priority = *priorities.rbegin();
}

void RunQueue::Shared::remove_priority(int priority) {
  priorities.erase(priorities.find(priority));
  if (!priorities.empty()) highest_priority = *priorities.rbegin();
}

void RunQueue::Shared::finish(Job& job, std::optional<Error> error) {
  unfinished.erase(job.number_);
  remove_priority(job.request_.urgency.priority);
  job.is_done_ = true;
  job.error_ = std::move(error);
  job.buffers_.clear();
  changed.notify_all();
}

// A run that has started sees to its own deadline.
void RunQueue::Job::give_up_if_late() {
  const auto is_this = [&](const std::shared_ptr<Job>& job) { return job.get() == this; };
  if (request_.urgency.is_late() && shared_->waiting.remove_if(is_this) > 0)
    shared_->finish(*this, error_of(fail_as_late));
}

bool RunQueue::Job::is_done() {
  const std::lock_guard lock(shared_->mutex);
  give_up_if_late();
  return is_done_;
}

void RunQueue::Job::wait() {
  std::unique_lock lock(shared_->mutex);
  request_.urgency.wait(shared_->changed, lock, [&] { return is_done_; });
  give_up_if_late();
  shared_->changed.wait(lock, [&] { return is_done_; });
  if (error_) throw Error(*error_);
}

RunQueue::RunQueue(Session& session) : session_(session), shared_(std::make_shared<Shared>()) {}

RunQueue::~RunQueue() {
  if (native::process_id() != process_ && thread_.joinable()) {
    new (std::nothrow)
        std::shared_ptr(shared_);  // is never freed, since a thread that this process lacks seems to wait on it
    thread_.detach();
    return;
  }
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->is_closed = true;
    for (const auto& job : std::exchange(shared_->waiting, {}))
      shared_->finish(*job, Error(Code::kFailed, "the model was closed before the run started"));
    shared_->changed.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

void RunQueue::run(const RunRequest& request, std::vector<Warning>* warnings) {
  std::unique_lock lock(shared_->mutex);
  shared_->add_priority(request.urgency.priority);
  lock.unlock();
  const std::optional<Error> error = error_of([&] {
    wait_for_earlier_jobs(request.urgency);
    execute(request, warnings);
  });
  lock.lock();
  shared_->remove_priority(request.urgency.priority);
  if (error) throw Error(*error);
}

Session::HeldState RunQueue::state() {
  wait_for_earlier_jobs({});
  return session_.state();
}

std::shared_ptr<RunQueue::Job> RunQueue::submit(RunRequest request) {
  if (native::process_id() != process_)
    fail(Code::kUsage, "the model's thread stayed in the process that this one was forked from; open the model again");
  session_.check(request.method, {request.inputs, request.outputs, request.input_layouts, request.output_layouts});
  const auto job = std::make_shared<Job>();
  job->shared_ = shared_;
  for (const Bytes bytes : concatenated(request.inputs, request.outputs))
    job->buffers_.push_back(DeviceBuffer::holding(bytes.data()));
  job->request_ = std::move(request);

  const auto is_less_urgent = [&](const std::shared_ptr<Job>& other) {
    return !keeps_order() && other->request_.urgency.priority < job->request_.urgency.priority;
  };
  const std::lock_guard lock(shared_->mutex);
  if (!thread_.joinable()) thread_ = std::thread(&RunQueue::work, this);
  shared_->unfinished.insert(job->number_ = shared_->submitted++);
  shared_->add_priority(job->request_.urgency.priority);
  shared_->waiting.insert(std::ranges::find_if(shared_->waiting, is_less_urgent), job);
  shared_->changed.notify_all();
  return job;
}

void RunQueue::wait_for_earlier_jobs(const Urgency& urgency) {
  if (!keeps_order()) return;
  std::unique_lock lock(shared_->mutex);
  const auto are_done = [&unfinished = shared_->unfinished, next = shared_->submitted] {
    return unfinished.empty() || *unfinished.begin() >= next;
  };
  if (!urgency.wait(shared_->changed, lock, are_done)) fail_as_late();
}

void RunQueue::execute(const RunRequest& request, std::vector<Warning>* warnings) {
  const Urgency urgency{request.urgency.priority, request.urgency.deadline, &shared_->highest_priority};
  session_.run(request.method, {request.inputs, request.outputs, request.input_layouts, request.output_layouts},
               {.urgency = urgency}, warnings);
}

void RunQueue::work() {
  std::unique_lock lock(shared_->mutex);
  for (;;) {
    shared_->changed.wait(lock, [&] { return shared_->is_closed || !shared_->waiting.empty(); });
    if (shared_->is_closed) return;
    const std::shared_ptr<Job> job = std::move(shared_->waiting.front());
    shared_->waiting.pop_front();
    lock.unlock();
    std::optional<Error> error = error_of([&] { execute(job->request_); });
    lock.lock();
    shared_->finish(*job, std::move(error));
  }
}

}  // namespace hexane
