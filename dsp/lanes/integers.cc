// Exact arithmetic on integers of up to 32 bits.
#include "dsp/lanes/integers.h"

#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::IntegerArithmetic;

// Long division of the magnitudes, since HVX has no divide. A remainder less its divisor always fits a signed word.
[[gnu::always_inline]] inline Quad divided(const Quad& a, const Quad& b, uint32_t bits, uint32_t operation) {
  Quad divisor;
  Quad digits;  // the dividend's leave at the top, as the quotient's enter at the bottom
  Quad rest{};
  each_channel([&](int c) {
    divisor.channel[c] = negated_by(negative_mask(b.channel[c]), b.channel[c]);
    digits.channel[c] = negated_by(negative_mask(a.channel[c]), a.channel[c]) << static_cast<int>(-bits & 31);
  });
  for (uint32_t bit = 0; bit < bits; ++bit) {
    each_channel([&](int c) {
      const Word trial = rest.channel[c] + rest.channel[c] - negative_mask(digits.channel[c]) - divisor.channel[c];
      const Word fails = negative_mask(trial);
      rest.channel[c] = trial + (divisor.channel[c] & fails);
      digits.channel[c] += digits.channel[c] + word(1) + fails;
    });
  }
  Quad result;
  each_channel([&](int c) {
    const Word signs_differ = negative_mask(a.channel[c] ^ b.channel[c]);
    Word left = negated_by(negative_mask(a.channel[c]), rest.channel[c]);
    if (operation == IntegerArithmetic::kModulo) left += b.channel[c] & signs_differ & nonzero_mask(left);
    result.channel[c] = operation == IntegerArithmetic::kQuotient ? negated_by(signs_differ, digits.channel[c]) : left;
  });
  return result;
}

[[gnu::always_inline]] inline Quad combined(const IntegerArithmetic& command, const Quad& a, const Quad& b,
                                            const Quad& third) {
  const auto each = [&](auto operation) {
    Quad result;
    each_channel([&](int c) { result.channel[c] = operation(a.channel[c], b.channel[c], third.channel[c]); });
    return result;
  };
  switch (command.operation) {
    case IntegerArithmetic::kScale:
      return each([scale = Scaler(command.factor)](Word x, Word, Word) { return scale(x); });
    case IntegerArithmetic::kMultiplyAdd:
      return each([](Word x, Word y, Word z) { return x * y + z; });
    case IntegerArithmetic::kLarger:
      return each([](Word x, Word y, Word) { return larger(x, y); });
    case IntegerArithmetic::kSmaller:
      return each([](Word x, Word y, Word) { return smaller(x, y); });
    case IntegerArithmetic::kSelect:
      return each([](Word x, Word y, Word z) { return y ^ ((x ^ y) & nonzero_mask(z)); });
    case IntegerArithmetic::kGreater:
      return each([](Word x, Word y, Word) { return -nonzero_mask(larger(x, y) ^ y); });
    case IntegerArithmetic::kGreaterOrEqual:
      return each([](Word x, Word y, Word) { return word(1) + nonzero_mask(larger(x, y) ^ x); });
    case IntegerArithmetic::kEqual:
      return each([](Word x, Word y, Word) { return word(1) + nonzero_mask(x ^ y); });
    default:
      return divided(a, b, command.dividend_bits, command.operation);
  }
}

}  // namespace

void run(const IntegerArithmetic& command, const Memory& memory, Share share) {
  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    uint8_t* const output = command.output.line(memory, line);
    const auto line_of = [&](const wire::Integers& operand) {
      return operand.byte_planes > 0 ? operand.line(memory, line) : output;  // which is not read
    };
    const auto& [a, b, c] = command.operands;
    const uint8_t* const inputs[] = {line_of(a), line_of(b), line_of(c)};
    for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) {
      store_integers(command.output, output + offset,
                     combined(command, load_integers(a, inputs[0] + offset), load_integers(b, inputs[1] + offset),
                              load_integers(c, inputs[2] + offset)));
    }
  });
}

void run(const wire::CumSum& command, const Memory& memory, Share share) {
  const Scaler scale(command.factor);
  const wire::Integers input = command.input;
  const wire::Integers output = command.output;
  const Word own_part = word(command.excludes != 0 ? -1 : 0);
  const uint8_t* const from = input.line(memory, 0);
  uint8_t* const to = output.line(memory, 0);
  const uint32_t lines = command.lines;
  const bool reverses = command.reverses != 0;
  const auto [begin, end] = share.of(command.vectors);
  for (uint32_t offset = begin * kVectorBytes; offset < end * kVectorBytes; offset += sizeof(Word)) {
    Quad sums{};
    for (uint32_t done = 0; done < lines; ++done) {
      const uint32_t line = reverses ? lines - 1 - done : done;
      Quad values = load_integers(input, from + line * input.pitch + offset);
      each_channel([&](int c) {
        sums.channel[c] += values.channel[c];
        values.channel[c] = sums.channel[c] - (values.channel[c] & own_part);
      });
      if (output.byte_planes <= 2) each_channel([&](int c) { values.channel[c] = scale(values.channel[c]); });
      store_integers(output, to + line * output.pitch + offset, values);
    }
  }
}

}  // namespace hexane::kernels
