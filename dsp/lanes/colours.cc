#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {

void run(const wire::MixColours& command, const Memory& memory, Share share) {
  constexpr uint32_t kChannels = wire::MixColours::kChannels;
  const auto bits = static_cast<int32_t>(command.fraction_bits);
  struct Channel {
    Word weights[kChannels];
    Word offset;
    Word least;
    Word most;
  };
  Channel channels[kChannels];
#pragma GCC unroll 3
  for (uint32_t c = 0; c < kChannels; ++c) {
    const wire::MixColours::Channel& given = command.channels[c];
    channels[c] = {{word(given.weights[0]), word(given.weights[1]), word(given.weights[2])},
                   word(given.offset),
                   word(given.least << bits),
                   word(given.most << bits)};
  }
  const Writer write(command.output);
  const auto along_line = [&](const uint8_t* __restrict input, uint8_t* __restrict output, uint32_t bytes) {
    for (uint32_t offset = 0; offset < bytes; offset += sizeof(Word)) {
      const Word pixel = *reinterpret_cast<const Word*>(input + offset);
      const Quad from = low_halves(pixel, pixel);
      const auto mixed = [&](const Channel& to) {
        const Word sum = to.offset + low_times(to.weights[0], from.channel[0]) +
                         low_times(to.weights[1], from.channel[1]) + low_times(to.weights[2], from.channel[2]);
        return smaller(larger(sum, to.least), to.most);
      };
      write.store(output + offset, {{mixed(channels[0]), mixed(channels[1]), mixed(channels[2]), word(0)}}, bits);
    }
  };
  for_each_part(share, 1, command.vectors, [&](uint32_t, uint32_t begin, uint32_t end) {
    along_line(memory.at(command.input.start) + begin, command.output.line(memory, 0) + begin, end - begin);
  });
}

}  // namespace hexane::kernels
