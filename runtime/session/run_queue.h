// Runs that go on while their caller does something else.
#pragma once

#include <list>
#include <thread>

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

  void run(Session& session, std::vector<Warning>* warnings = nullptr) const {
    session.run(method, {inputs, outputs, input_layouts, output_layouts}, {.urgency = urgency}, warnings);
  }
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
    // Returns once nothing uses the run's buffers any more.
    void finish();
    // The same, and then throws the run's error if it had one.
    void wait();

   private:
    friend RunQueue;
    void give_up_if_late();

    std::shared_ptr<Shared> shared_;
    RunRequest request_;
    std::vector<std::shared_ptr<DeviceBuffer>> buffers_;  // so that they last until it is done
    bool is_done_ = false;
    std::optional<Error> error_;
  };

  // The session must outlive the queue.
  explicit RunQueue(Session& session);
  RunQueue(const RunQueue&) = delete;
  // Waits for the run that has started. The others fail.
  ~RunQueue();

  // The most urgent run goes next, but those of a model with state keep their order. Fails at once if the buffers do
  // not suit the method.
  std::shared_ptr<Job> submit(RunRequest request);

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::list<std::shared_ptr<Job>> waiting;
    bool is_closed = false;

    void finish(Job& job, std::optional<Error> error);
  };

  void work();

  Session& session_;
  const std::shared_ptr<Shared> shared_;
  std::thread thread_;  // started by the first run
};

}  // namespace hexane
