#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::Affine;
using wire::Operand;

Word zero_point_of(const Operand& operand) {
  return word(operand.zero_point * Affine::magnification(operand) & 0xffff);
}

// With 8 bits, the low byte serves as the high one too, which magnifies it.
[[gnu::always_inline]] inline Quad read(const uint8_t* low, uint32_t high) {
  return low_halves(*reinterpret_cast<const Word*>(low), *reinterpret_cast<const Word*>(low + high));
}

// The first pixel of an operand's line, or its first byte, everywhere.
class Repeated {
 public:
  Repeated(const Operand& operand, const Memory& memory)
      : start_(operand.line(memory, 0)),
        pitch_(operand.pitch),
        high_(operand.high),
        is_word_(operand.repeat != Operand::kByte) {}

  [[gnu::always_inline]] Quad operator[](uint32_t line) const {
    const auto spread = [&](const uint8_t* first) {
      return word(is_word_ ? *reinterpret_cast<const int32_t*>(first) : *first * 0x01010101);
    };
    return low_halves(spread(start_ + line * pitch_), spread(start_ + line * pitch_ + high_));
  }

 private:
  const uint8_t* const start_;
  const uint32_t pitch_;
  const uint32_t high_;
  const bool is_word_;
};

template <bool kTermVaries>
void apply(const Affine& command, const Memory& memory, Share share) {
  const Operand input = command.operands[Affine::kInput];
  const Operand term = command.operands[Affine::kTerm];
  const Repeated terms(term, memory);
  const Repeated gains(command.operands[Affine::kGain], memory);
  const Word input_zero = zero_point_of(input);
  const Word gain_zero = zero_point_of(command.operands[Affine::kGain]);
  const Word input_weight = word(command.weights[Affine::kInput]);
  const Word term_weight = word(command.weights[Affine::kTerm]);
  const Word gain_weight = word(command.weights[Affine::kGain]);
  const bool has_gain = command.weights[Affine::kGain] != 0;
  const bool adds_repeats = !kTermVaries && command.weights[Affine::kTerm] != 0;
  const int32_t bits = static_cast<int32_t>(command.fraction_bits);
  const Word rounded_zero =
      word((command.output.zero_point << bits) + (1 << bits >> 1)) - low_times(term_weight, zero_point_of(term));
  const Writer write(command.output, command.floor);
  const uint8_t* const inputs = input.line(memory, 0);
  const uint8_t* const others = term.line(memory, 0);
  uint8_t* const outputs = command.output.line(memory, 0);

  // Only as parameters are the pointers known not to overlap, which lets the loop be pipelined.
  const auto along_line = [&](const uint8_t* __restrict a, const uint8_t* __restrict b, uint8_t* __restrict output,
                              uint32_t bytes, const Quad& weights, const Quad& starts) {
    for (uint32_t offset = 0; offset < bytes; offset += sizeof(Word)) {
      Quad sums = read(a + offset, input.high);
      each_channel(
          [&](int c) { sums.channel[c] = starts.channel[c] + low_times(weights.channel[c], sums.channel[c]); });
      if constexpr (kTermVaries) {
        const Quad added = read(b + offset, term.high);
        each_channel([&](int c) { sums.channel[c] += low_times(term_weight, added.channel[c]); });
      }
      write.store(output + offset, sums, bits);
    }
  };
  for_each_part(share, command.lines, command.vectors,
                [&, lines = command.lines, pitch = command.output.pitch](uint32_t line, uint32_t begin,
                                                                         uint32_t end) __attribute__((always_inline)) {
                  const uint8_t* a = inputs + line * input.pitch;
                  const uint8_t* b = others + line * term.pitch;
                  if (line + 1 < lines) {
                    prefetch_below(input, a + begin, end - begin);
                    if (kTermVaries) prefetch_below(term, b + begin, end - begin);
                  }

                  Quad weights{{input_weight, input_weight, input_weight, input_weight}};
                  Quad starts{{rounded_zero, rounded_zero, rounded_zero, rounded_zero}};
                  if (has_gain) {
                    const Quad gain = gains[line];
                    const Word offset = low_times(gain_weight, gain_zero);
                    each_channel([&](int c) { weights.channel[c] = low_times(gain_weight, gain.channel[c]) - offset; });
                  }
                  if (adds_repeats) {
                    const Quad added = terms[line];
                    each_channel([&](int c) { starts.channel[c] += low_times(term_weight, added.channel[c]); });
                  }
                  each_channel([&](int c) { starts.channel[c] -= low_times(weights.channel[c], input_zero); });

                  along_line(a + begin, b + begin, outputs + line * pitch + begin, end - begin, weights, starts);
                });
}

}  // namespace

void run(const Affine& command, const Memory& memory, Share share) {
  const bool varies = command.operands[Affine::kTerm].repeat == Operand::kNone && command.weights[Affine::kTerm] != 0;
  (varies ? apply<true> : apply<false>)(command, memory, share);
}

}  // namespace hexane::kernels
