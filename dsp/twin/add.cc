#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {

void run(const wire::Add& command, const Memory& memory, Share share) {
  const auto [first, second] = command.terms;
  const uint8_t* a = memory.at(first.start);
  const uint8_t* b = memory.at(second.start);
  uint8_t* output = memory.at(command.output);
  const auto [begin, end] = share.of(command.vectors);
  for (uint32_t i = begin * kVectorBytes; i < end * kVectorBytes; ++i) {
    const int32_t sum = (a[i] - first.zero_point) * first.weight + (b[i] - second.zero_point) * second.weight;
    output[i] = command.range.from_half_steps(sum >> command.shift);
  }
}

}  // namespace hexane::kernels
