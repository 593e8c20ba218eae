#include "dsp/hvx/dma.h"

#include "tests/sim/skels/call.h"

namespace hexane::probe {
namespace {

constexpr uint32_t kLineBytes = 128;
constexpr uint32_t kMaxThreads = 8;
constexpr uint32_t kStackBytes = 16384;

struct Grant {
  explicit Grant(uint32_t bytes) {
    os::ResourceAttributes attributes;
    compute_resource_attr_init(&attributes);
    compute_resource_attr_set_vtcm_param_v2(&attributes, bytes, 0, 0);
    number = compute_resource_acquire(&attributes, 0);
    compute_resource_attr_get_vtcm_ptr_v2(&attributes, reinterpret_cast<void**>(&memory), &bytes);
  }

  uint32_t number;
  uint8_t* memory = nullptr;
};

// One thread's part of kStream.
struct Stream {
  const uint8_t* source;
  uint8_t* ring;
  uint8_t* out;
  uint32_t bytes;
  uint32_t copies;
  uint32_t depth;
  uint32_t thread;

  void run() const {
    kernels::DmaQueue queue;
    for (uint32_t popped = 0, pushed = 0; popped < copies; ++popped) {
      for (; pushed < copies && queue.pending() < depth; ++pushed)
        queue.push(ring + pushed % depth * bytes, source + pushed * bytes, bytes);
      queue.pop();
      if (out != nullptr) memcpy(out + popped * bytes, ring + popped % depth * bytes, bytes);
    }
  }
};

void stream(const Call& call) {
  alignas(8) static uint8_t stacks[kMaxThreads][kStackBytes];
  const uint32_t bytes = call.words[1];
  const uint32_t depth = call.words[3];
  const uint32_t threads = call.words[4];
  const uint32_t copies = static_cast<uint32_t>(call.words[2]) / threads;
  const Grant vtcm(threads * depth * bytes);
  Stream streams[kMaxThreads];
  for (uint32_t i = 0; i < threads; ++i) {
    const uint32_t first = i * copies * bytes;
    uint8_t* const out = call.out != nullptr ? call.out + first : nullptr;
    streams[i] = {call.address<uint8_t>(0) + first, vtcm.memory + i * depth * bytes, out, bytes, copies, depth, 0};
    os::ThreadAttributes attributes{.name = "stream", .stack_bytes = kStackBytes, .stack = stacks[i]};
    qurt_thread_create(
        &streams[i].thread, &attributes, [](void* part) { static_cast<Stream*>(part)->run(); }, &streams[i]);
  }
  int status = 0;
  for (uint32_t i = 0; i < threads; ++i) qurt_thread_join(streams[i].thread, &status);
  compute_resource_release(vtcm.number);
}

void run_steps(const Call& call) {
  // Neither is on the stack, and the queue is never destroyed, so that a copy can outlast the call.
  alignas(32) static uint32_t words[2][8];
  alignas(kernels::DmaQueue) static uint8_t room[sizeof(kernels::DmaQueue)];
  auto& queue = *static_cast<kernels::DmaQueue*>(memset(room, 0, sizeof room));
  const Grant vtcm(kStepVtcmBytes);
  auto* const source = call.address<uint8_t>(0);
  memset(words, 0, sizeof words);
  for (uint32_t i = 0; i < 2; ++i) {
    words[i][1] = dma::kBypassSource | kLineBytes;
    words[i][2] = reinterpret_cast<uintptr_t>(source + i * kLineBytes);
    words[i][3] = reinterpret_cast<uintptr_t>(vtcm.memory + i * kLineBytes);
  }
  const auto descriptor = [](uint32_t offset) {
    return reinterpret_cast<dma::Descriptor*>(reinterpret_cast<uintptr_t>(words) + offset);
  };
  const auto report = [&](uint8_t byte) { call.results[0] = call.results[0] << 8 | byte; };

  call.results[0] = 0;
  for (uint32_t i = 0; i < call.in_size / sizeof(DmaStep); ++i) {
    const auto [action, first, second] = reinterpret_cast<const DmaStep*>(call.in)[i];
    switch (action) {
      case DmaStep::kPush:
        queue.push(vtcm.memory + first, source + second, kLineBytes);
        break;
      case DmaStep::kPop:
        queue.pop();
        break;
      case DmaStep::kPopWithin:
        report(queue.pop_within(first));
        break;
      case DmaStep::kRead:
        report(vtcm.memory[first]);
        break;
      case DmaStep::kWrite:
        source[first] = second;
        break;
      case DmaStep::kFlushLine:
        qurt_mem_cache_clean(reinterpret_cast<uintptr_t>(source + first), 1, os::kFlush, os::kDataCache);
        break;
      case DmaStep::kToggle:
        words[first / 8][first % 8] ^= second;
        break;
      case DmaStep::kStart:
        asm volatile("release(%0):at\ndmstart(%0)" : : "r"(descriptor(first)) : "memory");
        break;
      case DmaStep::kLink:
        dma::link(descriptor(first), descriptor(second));
        break;
      case DmaStep::kPoll:
        report(dma::poll());
        break;
      case DmaStep::kWait:
        report(dma::wait_until_idle());
        break;
      case DmaStep::kPause:
        report(dma::pause());
        break;
      case DmaStep::kReturn:
        return;
    }
  }
  compute_resource_release(vtcm.number);
}

}  // namespace

void serve_dma(const Call& call) {
  if (call.method == kStream) stream(call);
  if (call.method == kRunSteps) run_steps(call);
  if (call.method == kPollIdle) {
    asm volatile("loop0(1f, %0)\n1: { nop }\nr0 = dmpoll\npause(#255)\n{ nop }:endloop0"
                 :
                 : "r"(static_cast<uint32_t>(call.words[0]))
                 : "r0", "lc0", "sa0");
  }
}

}  // namespace hexane::probe
