// Kernels that work along a group of channels. Each pixel has a lane to itself, so nothing crosses lanes.
#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::ceil_log2;
using wire::Operand;

// One group, for one Word of pixels.
struct Column {
  const Memory& memory;
  const wire::Groups groups;
  uint32_t group;
  uint32_t offset;

  uint8_t* first(const Operand& operand) const { return operand.line(memory, group * groups.planes()) + offset; }

  // Calls `visit` with each plane's values, and how many of its channels belong to the group.
  [[gnu::always_inline]] void read(const Operand& operand, auto visit) const {
    const Reader reader(operand);
    const uint32_t pitch = operand.pitch;
    const uint8_t* next = first(operand);
    for (uint32_t left = groups.length / kPlaneChannels; left > 0; --left, next += pitch)
      visit(reader(next), int{kPlaneChannels});
    if (const int rest = groups.length % kPlaneChannels; rest != 0) visit(reader(next), rest);
  }

  // Calls `visit` with each value of the group, in order.
  [[gnu::always_inline]] void for_each(const Operand& operand, auto visit) const {
    read(operand, [&](const Quad& values, int count) __attribute__((always_inline)) {
      each_channel([&](int c) __attribute__((always_inline)) {
        if (c < count) visit(values.channel[c]);
      });
    });
  }

  // The sum of `term` over the group. A term must be within 2^28.
  [[gnu::always_inline]] Total sum(const Operand& operand, auto term) const {
    Total total;
    read(operand, [&](const Quad& values, int count) __attribute__((always_inline)) {
      Word part = word(0);
      each_channel([&](int c) __attribute__((always_inline)) {
        if (c < count) part += term(values.channel[c]);
      });
      total.add(part);
    });
    return total;
  }

  [[gnu::always_inline]] void map(const Operand& from, const Operand& to, auto function) const {
    const Writer write(to);
    const uint32_t pitch = to.pitch;
    uint8_t* next = first(to);
    read(from, [&](Quad values, int) __attribute__((always_inline)) {
      each_channel([&](int c) __attribute__((always_inline)) { values.channel[c] = function(values.channel[c]); });
      write(next, values);
      next += pitch;
    });
  }
};

void for_each_column(wire::Groups groups, const Memory& memory, Share share, auto visit) {
  for_each_part(share, groups.count, groups.vectors, [&](uint32_t group, uint32_t begin, uint32_t end) {
    for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) visit(Column{memory, groups, group, offset});
  });
}

// The sum is of the exponentials before they are rounded to 16 bits: many that round to nothing may still count.
void softmax(const wire::Softmax& command, const Column& column) {
  Word top = word(INT32_MIN);
  column.for_each(command.input, [&](Word value) { top = larger(top, value); });

  const Scaler rate(command.rate);
  const Writer write(command.scratch);
  const uint32_t pitch = command.scratch.pitch;
  uint8_t* next = column.first(command.scratch);
  Total total;
  column.read(command.input, [&](Quad values, int count) __attribute__((always_inline)) {
    Word part = word(0);
    each_channel([&](int c) __attribute__((always_inline)) {
      const Word power = halved<times>(rate((top - values.channel[c]) << (24 - command.kRateBits)));
      if (c < count) part += power;
      values.channel[c] = (power + word(1 << 11)) >> 12;
    });
    total.add(part);
    write(next, values);
    next += pitch;
  });

  // The sum is at least 1, and in Q(30 - guard) it is at most 2^30.
  const int32_t guard = ceil_log2(column.groups.length);
  const Word sum = larger(total.moved(2 - guard), word(1));
  const Word up = leading_zeros(sum) - word(1);
  const Word inverse = reciprocal(sum << up) >> smaller(larger(word(guard + 1) - up, word(0)), word(31));  // Q29
  const Scaler scale(command.factor);
  column.map(command.scratch, command.output, [&](Word power) { return scale(times(power << 14, inverse)); });
}

// Deviations are first shifted up, each pixel's by as much as its largest allows. So a quiet pixel keeps as many bits
// as a loud one, and no square overflows.
void normalise(const wire::Normalise& command, const Column& column) {
  constexpr int32_t kStepBits = wire::Normalise::kStepBits;
  const int32_t guard = ceil_log2(column.groups.length);
  const Word inverse_length = word(command.inverse_length);

  Word low = word(INT32_MAX);
  Word high = word(INT32_MIN);
  const Total total = column.sum(command.input, [&](Word value) {
    low = smaller(low, value);
    high = larger(high, value);
    return value;
  });
  const Word mean = command.centres != 0 ? times(total.moved(kStepBits + 1 - guard), inverse_length) : word(0);
  const Word root_epsilon = word(command.root_epsilon);
  const Word peak =
      larger(larger((high << kStepBits) - mean, mean - (low << kStepBits)), larger(root_epsilon, word(1)));
  Word up = larger(leading_zeros(peak) - word(3), word(0));
  const auto deviation = [&](Word value) { return ((value << kStepBits) - mean) << up; };  // within 2^29
  const auto square = [](Word value) { return times(value, value); };

  // In units of 2^29 of a deviation squared.
  const Total squares = column.sum(command.input, [&](Word value) { return square(deviation(value)); });
  const auto variance_shifted = [&](int32_t bits) {
    return times(squares.moved(3 + bits - guard), inverse_length) + (square(root_epsilon << up) << (2 + bits));
  };
  Word variance = variance_shifted(0);
  // One outlier among so many values can leave too few bits of the variance. Such a pixel's deviations move up again.
  if (guard > 16) [[unlikely]] {
    const Word is_small = (variance - word(1 << 12)) >> 31;
    variance += (variance_shifted(4) - variance) & is_small;
    up += word(2) & is_small;
  }
  variance = larger(variance, word(1 << 7));
  const Word halvings = (leading_zeros(variance) - word(1)) >> 1;
  const Word inverse = reciprocal_root(variance << (halvings + halvings));
  const Word down = word(28 - command.kResultBits) - halvings;

  const Scaler scale(command.factor);
  column.map(command.input, command.output,
             [&](Word value) { return scale(times(deviation(value), inverse) >> down); });
}

Word reduce(const wire::Reduce& command, const Column& column) {
  using wire::Reduce;
  if (command.operation == Reduce::kSum) {
    return column.sum(command.input, [](Word value) { return value; })
        .moved(Reduce::kResultBits - ceil_log2(column.groups.length));
  }
  // A value's index is packed into the bits below it. Flipping the bits of either reverses its order.
  constexpr int32_t kIndexBits = ceil_log2(Reduce::kMaxIndexed);
  const Word flip_value = word(command.least != 0 ? -1 : 0);
  const int32_t flip_index = command.operation == Reduce::kFirstIndex ? Reduce::kMaxIndexed - 1 : 0;
  Word best = word(INT32_MIN);
  int32_t index = 0;
  column.for_each(command.input, [&](Word value) {
    best = larger(best, (value ^ flip_value) << kIndexBits | word((index++ ^ flip_index) & (Reduce::kMaxIndexed - 1)));
  });
  if (command.operation == Reduce::kExtreme) return (best >> kIndexBits ^ flip_value) << Reduce::kResultBits;
  return (best & word(Reduce::kMaxIndexed - 1)) ^ word(flip_index);
}

}  // namespace

void run(const wire::Softmax& command, const Memory& memory, Share share) {
  for_each_column(command.groups, memory, share, [&](const Column& column) { softmax(command, column); });
}

void run(const wire::Normalise& command, const Memory& memory, Share share) {
  for_each_column(command.groups, memory, share, [&](const Column& column) { normalise(command, column); });
}

void run(const wire::Reduce& command, const Memory& memory, Share share) {
  const Scaler scale(command.factor);
  const Writer write(command.output, command.floor);
  for_each_column(command.groups, memory, share, [&](const Column& column) {
    const Word result = scale(reduce(command, column));
    write(command.output.line(memory, column.group) + column.offset, {{result, result, result, result}});
  });
}

}  // namespace hexane::kernels
