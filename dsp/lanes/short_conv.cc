#include "dsp/lanes/activation.h"

namespace hexane::kernels {
namespace {

using wire::ShortConv;

// One part's last inputs, as a ring.
class History {
 public:
  History(const ShortConv& command, const Memory& memory, uint32_t part)
      : command_(command), memory_(memory), part_(part), size_(command.output.blocks * kWords) {
    constexpr int32_t kNothing = -(1 << 20);  // an exponent that no other row's is below
    for (uint32_t tap = 0; tap + 1 < command.taps; ++tap) {
      const Row kept = Row::at(memory, slot(memory.step.slots.from), tap, command.output.blocks);
      const bool is_empty = memory.step.position == 0;
      for (uint32_t i = 0; i < size_; ++i) words_[tap + 1][i] = is_empty ? word(0) : kept.words[i];
      exponents_[tap + 1] = is_empty ? kNothing : kept.exponent;
    }
  }

  // The oldest first.
  Row operator[](uint32_t tap) { return {words_[place(tap)], size_, exponents_[place(tap)]}; }

  // In place of the oldest.
  [[gnu::always_inline]] void push(uint32_t token) {
    const auto blocks_from = [&](uint32_t first) {
      return Row::at(memory_, command_.input, token, command_.output.blocks, first + part_ * command_.output.blocks);
    };
    const Row input = blocks_from(0);
    const Activation<SwiGlu::kIdentity> full(input);
    Word* const words = words_[oldest_];
    for (uint32_t i = 0; i < size_; ++i) words[i] = full(input.words[i]);
    exponents_[oldest_] = full.exponent();
    if (command_.first_factor != 0) {
      const Row factors = blocks_from(command_.first_factor);
      const Activation<SwiGlu::kIdentity> full_factor(factors);
      for (uint32_t i = 0; i < size_; ++i) words[i] = times(words[i], full_factor(factors.words[i]));
      exponents_[oldest_] += full_factor.exponent() + 31;
    }
    oldest_ = place(1);
  }

  void store(uint32_t number) {
    for (uint32_t tap = 0; tap + 1 < command_.taps; ++tap) {
      const Row row = (*this)[tap + 1];
      Word* const words = Row::at(memory_, slot(number), tap, 0).words;
      for (uint32_t i = 0; i < size_; ++i) words[i] = row.words[i];
      *slot(number).at(memory_, tap) = row.exponent;
    }
  }

 private:
  uint32_t place(uint32_t tap) const { return oldest_ + tap - (oldest_ + tap < command_.taps ? 0 : command_.taps); }

  // The part's rows in it.
  wire::Rows slot(uint32_t number) const {
    const uint32_t offset = (number * command_.parts + part_) * (command_.taps - 1) * command_.output.pitch();
    return {{command_.slots.buffer, command_.slots.offset + offset}, command_.output.blocks};
  }

  const ShortConv& command_;
  const Memory& memory_;
  const uint32_t part_;
  const uint32_t size_;
  uint32_t oldest_ = 0;
  int32_t exponents_[ShortConv::kMaxTaps];
  Word words_[ShortConv::kMaxTaps][ShortConv::kMaxPartBlocks * kWords];
};

[[gnu::always_inline]] inline void convolve(const ShortConv& command, const Memory& memory, History& history,
                                            uint32_t part, uint32_t token) {
  constexpr int32_t kHeadroomBits = 3;  // products and biases are within 2^30
  const uint32_t blocks = command.output.blocks;
  const Row weights = Row::at(memory, {command.weights, 0}, 0, blocks, part * blocks);
  const Row bias = command.has_bias != 0 ? Row::at(memory, {command.bias, 0}, 0, blocks, part * blocks) : Row{};
  const auto exponent_of = [&](uint32_t tap) { return history[tap].exponent + weights.exponent + 31; };

  Row sum = Row::at(memory, command.output, token * command.parts + part, blocks);
  sum.exponent = command.has_bias != 0 ? bias.exponent : INT32_MIN;
  for (uint32_t tap = 0; tap < command.taps; ++tap) sum.exponent = max(sum.exponent, exponent_of(tap));
  sum.exponent += kHeadroomBits;
  for (uint32_t i = 0; i < sum.size; ++i)
    sum.words[i] = command.has_bias != 0 ? Shift(bias.exponent - sum.exponent)(bias.words[i]) : word(0);
  for (uint32_t tap = 0; tap < command.taps; ++tap) {
    const Shift shift(exponent_of(tap) - sum.exponent);
    const Word* const inputs = history[tap].words;
    const Word* const factors = weights.words + tap * command.blocks() * kWords;
    for (uint32_t i = 0; i < sum.size; ++i) sum.words[i] += shift(times(inputs[i], factors[i]));
  }
  if (command.applies_silu != 0) {
    const Activation<SwiGlu::kSilu> silu(sum);
    transform(sum.words, sum.words, sum.words, sum.size, [&](Word x, Word) { return silu(x); });
    sum.exponent = silu.exponent();
  }
  *command.output.at(memory, token * command.parts + part) = sum.exponent;
}

}  // namespace

void run(const ShortConv& given, const Memory& memory, Share share) {
  const ShortConv command = given;  // or every store would have it read again
  const wire::Step step = memory.step;
  const auto [begin, end] = share.of(command.parts);
  for (uint32_t part = begin; part < end; ++part) {
    History history(command, memory, part);
    for (uint32_t token = 0; token < step.tokens; ++token) {
      history.push(token);
      convolve(command, memory, history, part, token);
      if (token + 1 == step.slots.snapshot_tokens) history.store(step.slots.snapshot);
    }
    history.store(step.slots.to);
  }
}

}  // namespace hexane::kernels
