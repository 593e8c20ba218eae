#include "dsp/lanes/activation.h"

namespace hexane::kernels {
namespace {

using wire::ShortConv;

// Convolves one part, a token at a time. Its few vectors stay in registers if the compiler knows how many they are,
// which it does unless kBlocks is 0.
template <uint32_t kBlocks>
class PartConvolver {
 public:
  [[gnu::always_inline]] PartConvolver(const ShortConv& command, const Memory& memory, uint32_t part)
      : command_(command), memory_(memory), part_(part) {
    constexpr int32_t kNothing = -(1 << 20);  // an exponent that no other row's is below
    for (uint32_t tap = 0; tap + 1 < command.taps; ++tap) {
      const Row kept = Row::at(memory, slot(memory.step.slots.from), tap, blocks());
      const bool is_empty = memory.step.position == 0;
      for (uint32_t i = 0; i < size(); ++i) words_[tap + 1][i] = is_empty ? word(0) : kept.words[i];
      exponents_[tap + 1] = is_empty ? kNothing : kept.exponent;
    }
  }

  // Takes a token's input in place of the oldest.
  [[gnu::always_inline]] void push(uint32_t token) {
    const Row input = part_of(command_.input, token);
    const Activation<SwiGlu::kIdentity> full(input);
    Word* const words = words_[oldest_];
    for (uint32_t i = 0; i < size(); ++i) words[i] = full(input.words[i]);
    exponents_[oldest_] = full.exponent();
    if (command_.first_factor != 0) {
      const Row factors = part_of(command_.input, token, command_.first_factor);
      const Activation<SwiGlu::kIdentity> full_factor(factors);
      for (uint32_t i = 0; i < size(); ++i) words[i] = times(words[i], full_factor(factors.words[i]));
      exponents_[oldest_] += full_factor.exponent() + 31;
    }
    oldest_ = place(1);
  }

  [[gnu::always_inline]] void convolve(uint32_t token) const {
    constexpr int32_t kHeadroomBits = 3;  // products and biases are within 2^30
    const Row weights = part_of({command_.weights, 0}, 0);
    int32_t largest = INT32_MIN;
    for (uint32_t tap = 0; tap < command_.taps; ++tap) largest = max(largest, exponents_[tap]);
    Word words[kMostWords] = {};
    Row sum{words, size(), largest + weights.exponent + 31 + kHeadroomBits};
    if (command_.has_bias != 0) {
      const Row bias = part_of({command_.bias, 0}, 0);
      sum.exponent = max(sum.exponent, bias.exponent + kHeadroomBits);
      for (uint32_t i = 0; i < size(); ++i) words[i] = Shift(bias.exponent - sum.exponent)(bias.words[i]);
    }
    for (uint32_t tap = 0; tap < command_.taps; ++tap) {
      const Shift shift(exponents_[place(tap)] + weights.exponent + 31 - sum.exponent);
      const Word* const factors = weights.words + tap * command_.blocks() * kWords;
      for (uint32_t i = 0; i < size(); ++i) words[i] += shift(times(words_[place(tap)][i], factors[i]));
    }
    if (command_.applies_silu != 0) {
      const Activation<SwiGlu::kSilu> silu(sum);
      for (uint32_t i = 0; i < size(); ++i) words[i] = silu(words[i]);
      sum.exponent = silu.exponent();
    }
    write(command_.output, token * command_.parts + part_, words, sum.exponent);
  }

  [[gnu::always_inline]] void store(uint32_t number) const {
    for (uint32_t tap = 1; tap < command_.taps; ++tap)
      write(slot(number), tap - 1, words_[place(tap)], exponents_[place(tap)]);
  }

 private:
  static constexpr uint32_t kMostWords = (kBlocks != 0 ? kBlocks : ShortConv::kMaxPartBlocks) * kWords;

  uint32_t blocks() const { return kBlocks != 0 ? kBlocks : command_.output.blocks; }
  uint32_t size() const { return blocks() * kWords; }
  // Of an input in the ring, from the oldest on.
  uint32_t place(uint32_t tap) const { return oldest_ + tap - (oldest_ + tap < command_.taps ? 0 : command_.taps); }

  Row part_of(wire::Rows rows, uint32_t index, uint32_t first = 0) const {
    return Row::at(memory_, rows, index, blocks(), first + part_ * blocks());
  }

  // The part's rows in it.
  wire::Rows slot(uint32_t number) const {
    const uint32_t offset = (number * command_.parts + part_) * (command_.taps - 1) * command_.output.pitch();
    return {{command_.slots.buffer, command_.slots.offset + offset}, blocks()};
  }

  [[gnu::always_inline]] void write(wire::Rows rows, uint32_t index, const Word* words, int32_t exponent) const {
    int32_t* const row = rows.at(memory_, index);
    for (uint32_t i = 0; i < size(); ++i) reinterpret_cast<Word*>(row + kLanes)[i] = words[i];
    *row = exponent;
  }

  const ShortConv& command_;
  const Memory& memory_;
  const uint32_t part_;
  uint32_t oldest_ = 0;
  int32_t exponents_[ShortConv::kMaxTaps];
  Word words_[ShortConv::kMaxTaps][kMostWords];
};

template <uint32_t kBlocks>
[[gnu::noinline]] void convolve_parts(const ShortConv& given, const Memory& memory, wire::Range parts) {
  const ShortConv command = given;  // or every store would have it read again
  const wire::Step step = memory.step;
  for (uint32_t part = parts.begin; part < parts.end; ++part) {
    PartConvolver<kBlocks> convolver(command, memory, part);
    for (uint32_t token = 0; token < step.tokens; ++token) {
      convolver.push(token);
      convolver.convolve(token);
      if (token + 1 == step.slots.snapshot_tokens) convolver.store(step.slots.snapshot);
    }
    convolver.store(step.slots.to);
  }
}

}  // namespace

void run(const ShortConv& command, const Memory& memory, Share share) {
  constexpr uint32_t kUsual = ShortConv::kUsualPartBlocks;
  (command.output.blocks == kUsual ? convolve_parts<kUsual> : convolve_parts<0>)(command, memory,
                                                                                 share.of(command.parts));
}

}  // namespace hexane::kernels
