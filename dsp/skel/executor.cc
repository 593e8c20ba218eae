#include "dsp/skel/executor.h"

#include "dsp/abi/os.h"
#include "dsp/kernels.h"

namespace hexane::skel {

bool Executor::run(Workers& workers) {
  workers.run(
      threads,
      [](void* executor) {
        if (qurt_hvx_lock(os::kHvx128Bytes) != 0) return;
        static_cast<Executor*>(executor)->take_shares();
        qurt_hvx_unlock();
      },
      this);
  return taken.increment() > 1;
}

void Executor::take_shares() {
  for (uint32_t ticket = taken.increment() - 1; ticket < command_count * threads; ticket = taken.increment() - 1) {
    const uint32_t command = wire::over_threads(ticket, threads);
    const wire::Share share{ticket - command * threads, threads};
    finished.wait_for(command * threads);

    const uint32_t start = timings != nullptr ? HAP_perf_get_pcycles() : 0;
    kernels::run(commands[command], memory, share);
    if (timings != nullptr)
      timings[command * wire::kMaxThreads + share.index] = {start,
                                                            static_cast<uint32_t>(HAP_perf_get_pcycles()) - start};

    asm volatile("syncht" ::: "memory");  // vector stores must land before another thread hears of them
    if (finished.increment() == (command + 1) * threads && threads > 1) finished.wake_all();
  }
}

}  // namespace hexane::skel
