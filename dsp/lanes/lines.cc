// Kernels that combine a few whole lines into one.
#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {

void run(const wire::WidePool& command, const Memory& memory, Share share) {
  const Reader read(command.input);
  const Writer write(command.output, command.floor);
  const Scaler scale(command.factor);
  const int32_t up = command.kResultBits - wire::ceil_log2(command.taps);
  const auto pool = [&, taps = command.taps, pitch = command.input.pitch](const uint8_t* next, auto combine) {
    Quad result = read(next);
    for (uint32_t tap = 1; tap < taps; ++tap) {
      const Quad values = read(next += pitch);
      each_channel([&](int c) { result.channel[c] = combine(result.channel[c], values.channel[c]); });
    }
    return result;
  };

  for_each_part(share, command.planes, command.vectors, [&](uint32_t plane, uint32_t begin, uint32_t end) {
    for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) {
      const uint8_t* first = command.input.line(memory, plane * command.taps) + offset;
      Quad result = command.reduction == wire::kMax ? pool(first, [](Word a, Word b) { return larger(a, b); })
                                                    : pool(first, [](Word a, Word b) { return a + b; });
      const Word weight = *reinterpret_cast<const Word*>(memory.at(command.weights) + offset);
      each_channel([&](int c) { result.channel[c] = scale(times(result.channel[c] << up, weight)); });
      write(command.output.line(memory, plane) + offset, result);
    }
  });
}

void run(const wire::Blend& command, const Memory& memory, Share share) {
  using wire::Blend;
  constexpr int32_t kUp = Blend::kResultBits + 31 - Blend::kWeightBits;
  const Reader read(command.input);
  const Writer write(command.output);
  const Scaler scale(command.factor);
  const uint8_t* const input = command.input.line(memory, 0);
  const uint32_t pitch = command.input.pitch;
  const uint32_t last = command.input_lines - 1;

  for_each_part(
      share, command.lines, command.vectors, [&, count = command.taps](uint32_t line, uint32_t begin, uint32_t end) {
        const Blend::Tap* const taps = memory.at<Blend::Tap>(command.weights) + line * count;
        uint8_t* const output = command.output.line(memory, line);
        for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) {
          Quad sums{};
          for (const Blend::Tap* tap = taps; tap < taps + count; ++tap) {
            const Quad values = read(input + (tap->line < last ? tap->line : last) * pitch + offset);
            each_channel([&](int c) { sums.channel[c] += times(values.channel[c] << kUp, word(tap->weight)); });
          }
          each_channel([&](int c) { sums.channel[c] = scale(sums.channel[c]); });
          write(output + offset, sums);
        }
      });
}

}  // namespace hexane::kernels
