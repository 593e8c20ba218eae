// The order of an app's calls on a model, among which are runs that go on while their caller does something else.
#pragma once

#include <list>
#include <set>
#include <thread>

#include "runtime/base/native.h"
#include "runtime/session/session.h"

namespace hexane {

// A run with its own copy of the bindings. The memory that they point to stays the caller's.
struct RunRequest {
  size_t method = 0;
  std::vector<Bytes> inputs = {};
  std::vector<std::span<uint8_t>> outputs = {};
  std::vector<BufferLayout> input_layouts = {};
  std::vector<BufferLayout> output_layouts = {};
  Urgency urgency = {};
};

// From now. Zero is no limit. Fails for any other number that is not positive.
std::optional<Urgency::Clock::time_point> deadline_after(double milliseconds);

class RunQueue {
  struct Shared;

 public:
  // It may outlive the queue.
  class Job {
   public:
    bool is_done();
    // Returns once nothing uses the run's buffers any more, and then throws the run's error if it had one.
    void wait();

   private:
    friend RunQueue;
    void give_up_if_late();

    std::shared_ptr<Shared> shared_;
    RunRequest request_;
    uint64_t number_ = 0;
    std::vector<std::shared_ptr<DeviceBuffer>> buffers_;  // so that they last until it is done
    bool is_done_ = false;
    std::optional<Error> error_;
  };

  // The session must outlive the queue.
  explicit RunQueue(Session& session);
  RunQueue(const RunQueue&) = delete;
  // Waits for the run that has started. The others fail.
  ~RunQueue();

  // The most urgent run goes next. But on a model with state, all three take effect in the order of the calls.
  void run(const RunRequest& request, std::vector<Warning>* warnings = nullptr);
  // Fails at once if the buffers do not suit the method.
  std::shared_ptr<Job> submit(RunRequest request);
  Session::HeldState state();

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::list<std::shared_ptr<Job>> waiting;
    std::set<uint64_t> unfinished;  // the jobs' numbers
    uint64_t submitted = 0;
    std::multiset<int> priorities;  // of all unfinished runs
    std::atomic<int> highest_priority = 0;
    bool is_closed = false;

    void add_priority(int priority);
    void remove_priority(int priority);
    void finish(Job& job, std::optional<Error> error);
  };

  bool keeps_order() const { return !session_.package().index().methods.front()->states.empty(); }
  void wait_for_earlier_jobs(const Urgency& urgency);
  void execute(const RunRequest& request, std::vector<Warning>* warnings = nullptr);
  void work();

  Session& session_;
  const std::shared_ptr<Shared> shared_;
  std::thread thread_;  // started by the first job
  const int process_ = native::process_id();
};

}  // namespace hexane
