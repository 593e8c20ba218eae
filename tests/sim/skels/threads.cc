#include "tests/sim/skels/call.h"

namespace hexane::probe {
namespace {

constexpr int kMaxWorkers = 8;
constexpr uint32_t kStackBytes = 8192;

alignas(8) uint8_t stacks[kMaxWorkers][kStackBytes + 8];
uint32_t workers[kMaxWorkers];
int worker_count;
uint32_t iterations;  // 0 tells the workers to exit
int round;
int unfinished;
int holding_hvx;
int most_holding_hvx;

int load(const int& word) { return __atomic_load_n(&word, __ATOMIC_SEQ_CST); }
int add(int& word, int amount) { return __atomic_add_fetch(&word, amount, __ATOMIC_SEQ_CST); }
void* as_pointer(uintptr_t number) { return reinterpret_cast<void*>(number); }

uint32_t start(int slot, void (*main)(void*), uintptr_t argument) {
  os::ThreadAttributes attributes{.name = "worker", .stack_bytes = kStackBytes, .stack = stacks[slot]};
  uint32_t thread = 0;
  qurt_thread_create(&thread, &attributes, main, as_pointer(argument));
  return thread;
}

int join(uint32_t thread) {
  int status = 0;
  qurt_thread_join(thread, &status);
  return status;
}

void work(void* first_round) {
  for (int seen = reinterpret_cast<uintptr_t>(first_round);; ++seen) {
    while (load(round) == seen) qurt_futex_wait(&round, seen);
    if (iterations == 0) qurt_thread_exit(0);
    qurt_hvx_lock(os::kHvx128Bytes);
    __atomic_fetch_max(&most_holding_hvx, add(holding_hvx, 1), __ATOMIC_SEQ_CST);
    loop(iterations);
    add(holding_hvx, -1);
    qurt_hvx_unlock();
    if (add(unfinished, -1) == 0) qurt_futex_wake(&unfinished, 1);
  }
}

void begin_round(uint32_t count) {
  iterations = count;
  unfinished = worker_count;
  add(round, 1);
  qurt_futex_wake(&round, kMaxWorkers);
}

void create_thread(const Call& call) {
  os::ThreadAttributes attributes{.name = "worker",
                                  .priority = static_cast<uint16_t>(call.words[0]),
                                  .stack_bytes = static_cast<uint32_t>(call.words[1]),
                                  .stack = stacks[0] + call.words[2]};
  attributes.unknown[8] = call.words[3];
  const auto main = [](void* bytes) {
    use_stack(reinterpret_cast<uintptr_t>(bytes));
    qurt_thread_exit(42);
  };
  uint32_t thread = 0;
  call.results[0] = qurt_thread_create(&thread, &attributes, main, call.address<void>(4));
  if (call.results[0] == 0) call.results[1] = join(thread);
}

}  // namespace

void serve_threads(const Call& call) {
  switch (call.method) {
    case kCreateThread:
      create_thread(call);
      break;
    case kStartWorkers:
      worker_count = call.words[0];
      for (int i = 0; i < worker_count; ++i) workers[i] = start(i, work, round);
      break;
    case kRunWorkers:
      begin_round(call.words[0]);
      while (const int left = load(unfinished)) qurt_futex_wait(&unfinished, left);
      call.results[0] = most_holding_hvx;
      call.results[1] = qurt_hvx_get_units() >> 8 & 0xff;
      break;
    case kStopWorkers:
      begin_round(0);
      for (int i = 0; i < worker_count; ++i) join(workers[i]);
      break;
    case kLoopInThread:
      join(start(0, [](void* count) { loop(reinterpret_cast<uintptr_t>(count)); }, call.words[0]));
      break;
    case kLockHvx:
      call.results[0] = qurt_hvx_lock(call.words[0]);
      if (call.results[0] == 0 && call.words[1] == 0) qurt_hvx_unlock();
      break;
    case kWaitForever:
      qurt_futex_wait(&round, round);
      break;
    default:
      break;
  }
}

}  // namespace hexane::probe
