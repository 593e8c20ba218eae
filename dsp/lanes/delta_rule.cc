// A head's matrix is integers times a scale, and only that scale decays: so a slow decay is not lost to rounding, and
// takes no multiplications.
#include "dsp/lanes/dots.h"
#include "dsp/lanes/rows.h"

namespace hexane::kernels {
namespace {

using wire::DeltaRule;

constexpr Real kOne = real(1, 0);
constexpr int32_t kStateBits = 29;  // of the length of a column, so that a change to it has 30
constexpr uint32_t kMaxWords = wire::ShortConv::kMaxPartBlocks * kWords;

// Of a positive number, times 2^up, rounded down. It stops at 2^62.
uint64_t saturated_shift(uint32_t value, int32_t up) {
  return up >= 0 ? uint64_t{value} << (up < 30 ? up : 30) : uint64_t{value} >> (up > -32 ? -up : 32);
}

// In Q30, for x from 0 to 1 in Q31.
int64_t polynomial(uint32_t x, auto... coefficients) {
  int64_t y = 0;
  ((y = (y * x >> 31) + static_cast<int64_t>(coefficients * (1 << 30))), ...);
  return y;
}

// 2^-x, for x in Q31. Near 1, it is the distance from 1 that is right to 1e-6. It stops at 2^-64.
Real halving(uint64_t x) {
  if (x >> 31 >= 64) return real(1, -64);
  const uint32_t fraction = x & INT32_MAX;
  const int64_t slope = polynomial(fraction, 0.00100431, -0.00934559, 0.05540941, -0.24021486, 0.69314695);
  return real((uint64_t{1} << 61) - fraction * slope, -61 - static_cast<int32_t>(x >> 31));
}

// A gate's input x, in powers of two, by the two numbers that its sigmoid and softplus are made of.
class Logit {
 public:
  // The bias is in Q24.
  Logit(const int32_t* row, uint32_t index, int32_t bias) {
    constexpr int64_t kLog2E = 94548;  // in Q16
    const int32_t number = row[kLanes + index];
    const auto size = static_cast<int64_t>(saturated_shift(number < 0 ? -number : number, row[0] + 24));
    x_ = (wire::clamp(number < 0 ? -size : size, -kReach, kReach) + bias) * kLog2E >> 9;
    small_ = halving(x_ < 0 ? -x_ : x_);
  }

  Real sigmoid() const { return (x_ < 0 ? small_ : kOne) * inverse(kOne + small_); }

  // Over ln 2.
  Real softplus() const {
    const uint32_t small = saturated_shift(small_.mantissa, small_.exponent + 31);
    return real(x_ < 0 ? 0 : x_, -31) +
           small_ *
               real(polynomial(small, -0.03458997, 0.1464203, -0.30337746, 0.46929683, -0.72044159, 1.44268322), -30);
  }

 private:
  static constexpr int64_t kReach = int64_t{1} << 40;

  int64_t x_;   // in Q31
  Real small_;  // 2^-|x|
};

// What the first vector of a head's state has. Since a key's length is at most 1, a token adds no more than
// sigmoid(b) v^2 to the squared length of a column. So no pass over the matrix is needed to keep it from overflowing.
struct Scaling {
  Real unit = kOne;         // of its integers
  Real bound = real(0, 0);  // on the squared length of each column of them

  // Makes room for a change, and returns how far up that moves the integers.
  int32_t admit(Real square) {
    bound = bound + square;
    const int32_t up = kStateBits - ((bound.exponent + 32) >> 1);
    unit.exponent -= up;
    bound.exponent += 2 * up;
    return up;
  }
};

// Multiplies by a Real.
class Multiplier {
 public:
  explicit Multiplier(Real factor, int32_t up)
      : mantissa_(word(static_cast<int32_t>(factor.mantissa))), shift_(factor.exponent + 31 + up) {}
  Word operator()(Word value) const { return shift_(times(value, mantissa_)); }

 private:
  Word mantissa_;
  Shift shift_;
};

// Scales a query or a key to a length of 1, in Q31. Only the upper halves are used, so those are rounded.
[[gnu::always_inline]] inline void to_unit_length(Row row, Real epsilon, Word* result) {
  const int32_t up = kFullBits - row.bits();
  const Shift shift(up);
  const Multiplier in_q30(inverse_rms(row, up, kOne, epsilon), row.exponent - up + 30);
  for (uint32_t i = 0; i < row.size; ++i)
    result[i] = (within_reach(in_q30(shift(row.words[i])), word((1 << 30) - (1 << 15))) << 1) + word(1 << 15);
}

// What one token does to a head.
struct Update {
  const int32_t* query;
  const int32_t* key;
  uint32_t rows;
  uint32_t pitch;   // in Words
  Word overlap;     // of the query and the key, in Q30
  Shift move;       // of the old integers
  Multiplier beta;  // times that move

  // For so many vectors of each row, whose sums stay in registers. `results` comes with sigmoid(b) v.
  template <uint32_t kVectors>
  [[gnu::always_inline]] void apply(const Word* from, Word* to, Word* results) const {
    constexpr uint32_t kSize = kVectors * kWords;
    Word recalled[kSize] = {};
    Word answer[kSize] = {};
    for (uint32_t row = 0; row < rows; ++row) {
      for (uint32_t i = 0; i < kSize; ++i) {
        recalled[i] += half_times(from[row * pitch + i], word(key[row]));
        answer[i] += half_times(from[row * pitch + i], word(query[row]));
      }
    }
    Word change[kSize];
    for (uint32_t i = 0; i < kSize; ++i) {
      change[i] = results[i] - beta(recalled[i]);
      results[i] = move(answer[i]) + (times(change[i], overlap) << 1);
    }
    for (uint32_t row = 0; row < rows; ++row, from += pitch, to += pitch) {
      Word next[kSize];
      for (uint32_t i = 0; i < kSize; ++i) next[i] = move(from[i]) + half_times(change[i], word(key[row]));
      for (uint32_t i = 0; i < kSize; ++i) to[i] = next[i];
    }
  }
};

// The two matrices may be the same.
[[gnu::noinline]] void advance(const DeltaRule& command, const Memory& memory, uint32_t head, uint32_t key_head,
                               uint32_t token, Scaling& scaling, const Word* from, Word* to) {
  const auto input = [&](uint32_t index, uint32_t blocks) {
    return Row::at(memory, command.input, token * command.input_heads() + index, blocks);
  };
  alignas(kVectorBytes) Word query[kMaxWords];
  alignas(kVectorBytes) Word key[kMaxWords];
  to_unit_length(input(key_head, command.input.blocks), command.epsilon, query);
  to_unit_length(input(command.key_heads + key_head, command.input.blocks), command.epsilon, key);
  Word overlap = word(0);
  for (uint32_t i = 0; i < command.input.blocks * kWords; ++i) overlap += half_times(query[i] >> 1, key[i]);

  const DeltaRule::Decay decay = memory.at<DeltaRule::Decay>(command.decays)[head];
  const int32_t* const rates = command.rates.at(memory, token);
  const Real beta = Logit(rates, head, 0).sigmoid();
  const Real halvings = decay.rate * Logit(rates, command.rates.blocks / 2 * kLanes + head, decay.bias).softplus();
  scaling.unit = scaling.unit * halving(saturated_shift(halvings.mantissa, halvings.exponent + 31));

  const Row value = input(2 * command.key_heads + head, command.output.blocks);
  const uint32_t largest = value.largest();
  const Real per_unit = inverse(scaling.unit);
  const Real reach = real(largest, value.exponent) * per_unit;
  const int32_t up = scaling.admit(beta * reach * reach);

  const uint32_t index = token * command.value_heads + head;
  Row result = Row::at(memory, command.output, index, command.output.blocks);
  const int32_t value_up = kFullBits - bit_width(largest);
  const Multiplier written(beta * per_unit, up + value.exponent - value_up);
  for (uint32_t i = 0; i < result.size; ++i) result.words[i] = written(Shift(value_up)(value.words[i]));

  const Update update{in_memory<int32_t>(query),
                      in_memory<int32_t>(key),
                      command.key_size,
                      result.size,
                      word(reduced(overlap, kPlus)),
                      Shift(up),
                      Multiplier(beta, up)};
  constexpr uint32_t kWide = 4;
  uint32_t done = 0;
  for (; done + kWide * kWords <= result.size; done += kWide * kWords)
    update.apply<kWide>(from + done, to + done, result.words + done);
  for (; done < result.size; done += kWords) update.apply<1>(from + done, to + done, result.words + done);

  const Real scale = scaling.unit * command.scale;
  for (uint32_t i = 0; i < result.size; ++i)
    result.words[i] = times(result.words[i], word(static_cast<int32_t>(scale.mantissa)));
  result.exponent = scale.exponent + 31;
  *command.output.at(memory, index) = normalised(memory, command.norm, result, result.words).exponent;
}

}  // namespace

void run(const DeltaRule& given, const Memory& memory, Share share) {
  const DeltaRule command = given;  // or every store would have it read again
  const wire::Step step = memory.step;
  const auto [begin, end] = share.of(command.value_heads);
  const auto state_of = [&](uint32_t slot, uint32_t head) {
    return reinterpret_cast<Word*>(memory.at(command.slots) +
                                   (slot * command.value_heads + head) * command.head_bytes());
  };
  const auto fetch = [&](uint32_t head) {
    const uint32_t row_bytes = command.output.blocks * kVectorBytes;
    if (head < end && step.position > 0 && command.slots.buffer != wire::kVtcm)
      prefetch_rows(state_of(step.slots.from, head) + kWords, row_bytes, command.key_size, row_bytes);
  };
  // The tokens before a snapshot work in its slot, so that it takes no copy.
  const auto slot_for = [&](uint32_t token) {
    return token < step.slots.snapshot_tokens ? step.slots.snapshot : step.slots.to;
  };

  fetch(begin);
  for (uint32_t head = begin; head < end; ++head) {
    fetch(head + 1);
    Word* state = state_of(step.position > 0 ? step.slots.from : slot_for(0), head);
    Scaling scaling;
    if (step.position > 0) __builtin_memcpy(&scaling, state, sizeof(scaling));
    for (uint32_t i = 0; step.position == 0 && i < command.head_bytes() / sizeof(Word); ++i) state[i] = word(0);
    const uint32_t key_head = head * command.key_heads / command.value_heads;
    for (uint32_t token = 0; token < step.tokens; ++token) {
      Word* const next = state_of(slot_for(token), head);
      advance(command, memory, head, key_head, token, scaling, state + kWords, next + kWords);
      __builtin_memcpy(state = next, &scaling, sizeof(scaling));
    }
  }
}

}  // namespace hexane::kernels
