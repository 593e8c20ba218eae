#include "tests/sim/skels/call.h"

namespace hexane::probe {

void use_stack(uint32_t bytes) { memset(__builtin_alloca(bytes), 1, bytes); }

void loop(uint32_t iterations) {
  asm volatile("loop0(1f, %0)\n1: { nop }\n{ nop }:endloop0" : : "r"(iterations) : "lc0", "sa0");
}

void serve_basics(const Call& call) {
  volatile uint8_t* const out = call.out;
  switch (call.method) {
    case kIncrement:
      call.results[0] = reinterpret_cast<uintptr_t>(call.in);
      call.results[1] = reinterpret_cast<uintptr_t>(call.out);
      call.results[2] = out[0];
      for (uint32_t i = 0; i < call.in_size; ++i) out[i] = call.in[i] + 1;
      break;
    case kPeek:
      call.results[0] = *call.address<uint8_t>(0);
      break;
    case kPoke:
      *call.address<uint8_t>(0) = call.words[1];
      break;
    case kTouchArgument:
      (call.words[1] != 0 ? call.in : call.out)[call.words[0]] = 1;
      break;
    case kUseStack:
      use_stack(call.words[0]);
      break;
    case kIllegalInstruction:
      asm volatile(".word 0x6a00ffff, 0xffffffff");
      break;
    case kSpin:
      for (;;) out[0] = 1;
    case kDivide:
      for (uint32_t i = 0; i < call.in_size / sizeof(Operands); ++i) {
        reinterpret_cast<Quotients*>(call.out)[i] = divide(reinterpret_cast<const Operands*>(call.in)[i]);
      }
      break;
    case kDivideFloats:
      for (uint32_t i = 0; i < call.in_size / sizeof(double); i += 2) {
        const double* pair = reinterpret_cast<const double*>(call.in) + i;
        reinterpret_cast<double*>(call.out)[i] = pair[0] / pair[1];
        reinterpret_cast<double*>(call.out)[i + 1] = __hexagon_divsf3(pair[0], pair[1]);
      }
      break;
    case kMove:
      memmove(call.out + call.words[0], call.out + call.words[1], call.words[2]);
      break;
    case kFill:
      memset(call.out + call.words[0], -2, call.words[1]);
      break;
    case kLoop: {
      const uint64_t before = HAP_perf_get_pcycles();
      loop(call.words[0]);
      call.results[0] = HAP_perf_get_pcycles() - before;
      break;
    }
    case kClock:
      call.results[0] = HAP_perf_get_time_us();
      break;
    default:
      break;
  }
}

}  // namespace hexane::probe
