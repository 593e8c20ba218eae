#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::Arithmetic;
using wire::Operand;

// One operand, weighted, along a line. A repeated one is spread over a Word once, and read from there.
class Term {
 public:
  Term(const Arithmetic& command, uint32_t index)
      : operand_(command.operands[index]),
        read_(operand_),
        weight_(word(command.weights[index])),
        headroom_(Arithmetic::headroom(operand_)) {}

  void start(const Memory& memory, uint32_t line, uint32_t offset, Word (&spread)[2]) {
    const uint8_t* first = operand_.line(memory, line);
    if (operand_.repeat == Operand::kNone) {
      low_ = reinterpret_cast<const Word*>(first + offset);
      high_ = reinterpret_cast<const Word*>(first + offset + operand_.high);
      return;
    }
    for (uint32_t byte_plane = 0; byte_plane < 2; ++byte_plane, first += operand_.high) {
      spread[byte_plane] =
          word(operand_.repeat == Operand::kWord ? *reinterpret_cast<const int32_t*>(first) : *first * 0x01010101);
    }
    low_ = &spread[0];
    high_ = &spread[1];
    step_ = 0;
  }

  [[gnu::always_inline]] Quad next() {
    Quad values = read_(*low_, *high_);
    low_ += step_;
    high_ += step_;
    each_channel([&](int c) { values.channel[c] = times(values.channel[c] << headroom_, weight_); });
    return values;
  }

 private:
  const Operand operand_;
  const Reader read_;
  const Word weight_;
  const int32_t headroom_;
  const Word* low_ = nullptr;
  const Word* high_ = nullptr;
  uint32_t step_ = 1;
};

// Dividing by zero is dividing by the smallest magnitude, 1.
Word divide(Word a, Word b, int32_t exponent) {
  const Word magnitude = larger(larger(b, -b), word(1));
  const Word up = leading_zeros(magnitude) - word(1);
  const Word quotient = times(b < 0 ? -a : a, reciprocal(magnitude << up));
  const Word bits = within_reach(up + word(exponent), word(30));
  const Word left = larger(bits, word(0));
  return within_reach(quotient, word(1 << 30) >> left) << left >> (left - bits);
}

// The compiler drops the reading of an operand that `combine` does not use.
void for_each_element(const Arithmetic& command, const Memory& memory, Share share, auto combine) {
  Term terms[] = {{command, 0}, {command, 1}, {command, 2}};
  Word spread[3][2];
  const Scaler scale(command.factor);
  const Writer write(command.output, command.floor);
  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    for (uint32_t i = 0; i < 2 && line + 1 < command.lines; ++i)
      prefetch_below(command.operands[i], command.operands[i].line(memory, line) + begin, end - begin);
    terms[0].start(memory, line, begin, spread[0]);
    terms[1].start(memory, line, begin, spread[1]);
    terms[2].start(memory, line, begin, spread[2]);
    uint8_t* output = command.output.line(memory, line);
    for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) {
      const Quad a = terms[0].next();
      const Quad b = terms[1].next();
      const Quad c = terms[2].next();
      Quad result;
      each_channel([&](int i) { result.channel[i] = scale(combine(a.channel[i], b.channel[i], c.channel[i])); });
      write(output + offset, result);
    }
  });
}

}  // namespace

void run(const Arithmetic& command, const Memory& memory, Share share) {
  const auto apply = [&](auto combine) { for_each_element(command, memory, share, combine); };
  switch (command.operation) {
    case Arithmetic::kSum:
      return apply([](Word a, Word b, Word) { return a + b; });
    case Arithmetic::kLarger:
      return apply([](Word a, Word b, Word) { return larger(a, b); });
    case Arithmetic::kSmaller:
      return apply([](Word a, Word b, Word) { return smaller(a, b); });
    case Arithmetic::kMultiplyAdd:
      return apply([](Word a, Word b, Word c) { return times(a, b) + c; });
    case Arithmetic::kLeak:
      return apply([](Word a, Word b, Word c) -> Word { return a < 0 ? times(a, b) : c; });
    case Arithmetic::kDivide:
      return apply([exponent = command.exponent](Word a, Word b, Word) { return divide(a, b, exponent); });
    case Arithmetic::kSelect:
      return apply([](Word a, Word b, Word c) -> Word { return c != 0 ? a : b; });
    default: {
      // A comparison is defined by its results for less, equal and greater.
      const Word above = word(command.operation != Arithmetic::kEqual);
      const Word level =
          word(command.operation == Arithmetic::kGreaterOrEqual || command.operation == Arithmetic::kEqual);
      const Word below = word(command.operation == Arithmetic::kDiffer);
      return apply([=](Word a, Word b, Word) -> Word { return a > b ? above : a == b ? level : below; });
    }
  }
}

}  // namespace hexane::kernels
