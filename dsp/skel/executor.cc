#include "dsp/skel/executor.h"

#include "dsp/abi/os.h"
#include "dsp/hvx/dma.h"

namespace hexane::skel {
namespace {

using wire::Sharing;

// The progress at which a command has just been opened. Zero is before the first.
constexpr uint32_t kShareBits = 4;
constexpr uint32_t opened(uint32_t command) { return (command + 1) << kShareBits; }
static_assert(wire::kMaxThreads < 1 << kShareBits);

// Vector stores must land before another thread hears of them.
void complete_stores() { asm volatile("syncht" ::: "memory"); }

}  // namespace

struct Executor::Thread : kernels::Worker {
  static constexpr uint32_t kNone = UINT32_MAX;

  Executor& executor;
  uint32_t command = 0;         // the streamed one that it has a share of
  uint32_t unreported = kNone;  // the one before, whose end it reports once this one's DMA has started
  uint32_t waited = 0;          // cycles
};

bool Executor::run(Workers& workers) {
  workers.run(
      threads_,
      [](void* executor) {
        if (qurt_hvx_lock(os::kHvx128Bytes) != 0) return;
        static_cast<Executor*>(executor)->work();
        qurt_hvx_unlock();
      },
      this);
  return arrivals_.value() > 0;
}

void Executor::work() {
  const uint32_t number = arrivals_.increment() - 1;
  const uint32_t ring_bytes = wire::over_threads(rings_.size / wire::kVectorBytes, threads_) * wire::kVectorBytes;
  kernels::DmaQueue queue;
  const auto await_inputs = [](kernels::Worker& worker) {
    auto& thread = static_cast<Thread&>(worker);
    thread.executor.await(thread);
  };
  Thread thread{{await_inputs, {rings_.data + number * ring_bytes, ring_bytes}, &queue, &partials_}, *this};
  if (number == 0) open(0);

  // Only a language model streams.
  for (uint32_t next = 0, passed = 0; memory_.step.valid();) {
    const uint32_t ticket = tickets_.increment() - 1;
    for (; passed <= ticket && next < count_; ++next) passed += sharing(next) == Sharing::kStreamed ? threads_ : 0;
    if (passed <= ticket) break;

    const wire::Share share{ticket + threads_ - passed, threads_};
    thread.command = next - 1;
    thread.dma_bytes = 0;
    const uint32_t start = now();
    kernels::run(commands_[thread.command], memory_, share, thread);
    if (timings_ != nullptr) {
      timings_[thread.command * wire::kMaxThreads + share.index] = {start + thread.waited,
                                                                    now() - start - thread.waited, thread.dma_bytes};
    }
    thread.unreported = thread.command;
  }
  thread.command = count_;
  await(thread);
}

void Executor::await(Thread& thread) {
  const uint32_t start = now();
  if (thread.unreported != Thread::kNone) finish_share(thread.unreported);
  help_until(thread.command);
  thread.waited = now() - start;
}

void Executor::help_until(uint32_t command) {
  for (uint32_t seen = progress_.value(); seen < opened(command); seen = progress_.value()) {
    const uint32_t current = (seen >> kShareBits) - 1;
    const uint32_t taken = seen - opened(current);
    if (seen == 0 || taken == threads_) {
      wait_for(opened(current + 1));
    } else if (progress_.increment_from(seen)) {
      run_share(current, {taken, threads_});
      finish_share(current);
    }
  }
}

void Executor::wait_for(uint32_t progress) {
  const uint32_t start = now();
  const bool has_come = progress_.spin_for(progress);
  if (timings_ != nullptr) __atomic_add_fetch(&spin_cycles_, now() - start, __ATOMIC_RELAXED);
  if (!has_come) progress_.wait_for(progress);
}

void Executor::run_share(uint32_t command, wire::Share share) {
  kernels::Worker worker;
  const uint32_t start = now();
  kernels::run(commands_[command], memory_, share, worker);
  if (timings_ != nullptr) timings_[command * wire::kMaxThreads + share.index] = {start, now() - start, 0};
}

void Executor::finish_share(uint32_t command) {
  complete_stores();
  if (__atomic_sub_fetch(&unfinished_, 1, __ATOMIC_ACQ_REL) > 0) return;
  const uint32_t start = now();
  kernels::join(commands_[command], memory_, partials_);
  if (timings_ != nullptr && kernels::has_join(commands_[command])) {
    // It comes after all shares, so it lengthens the longest.
    wire::Timing* const shares = timings_ + command * wire::kMaxThreads;
    wire::Timing* longest = shares;
    for (uint32_t i = 1; i < threads_; ++i) longest = shares[i].length > longest->length ? shares + i : longest;
    longest->length += now() - start;
  }
  open(command + 1);
}

// Lets the workers start on the first command from this one that they share.
void Executor::open(uint32_t command) {
  Sharing how = Sharing::kIdle;
  for (; command < count_; ++command) {
    how = sharing(command);
    if (how == Sharing::kSerial) run_share(command, {0, 1});
    if (how == Sharing::kShared || how == Sharing::kStreamed) break;
  }
  unfinished_ = threads_;
  complete_stores();
  progress_.raise_to(opened(command) + (how == Sharing::kShared ? 0 : threads_));
  progress_.wake_all();
}

}  // namespace hexane::skel
