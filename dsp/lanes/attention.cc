// Attention in 16 bits. Keys and values have 13, and what multiplies them adds up to less than 2^18, so no sum
// overflows.
#include "dsp/lanes/rows.h"

namespace hexane::kernels {
namespace {

using wire::Heads;

constexpr int32_t kCachedBits = 13;
constexpr int32_t kWeightBits = 14;
constexpr int32_t kTotalBits = 18;
constexpr int32_t kScoreBits = 12;  // after the point

// A head is a few vectors, which stay in registers only if the compiler knows how many.
[[gnu::always_inline]] inline void with_pairs(uint32_t pairs, auto visit) {
  static_assert(Heads::kMaxPairs == 4);
  if (pairs == 1) return visit.template operator()<1>();
  if (pairs == 2) return visit.template operator()<2>();
  if (pairs == 3) return visit.template operator()<3>();
  visit.template operator()<4>();
}

// Head by head, so that threads get early and late tokens alike, and reuse the keys that they have read.
[[gnu::always_inline]] inline void for_each_head(Share share, uint32_t heads, uint32_t tokens, auto visit) {
  for_each_part(share, heads, tokens, [&](uint32_t head, uint32_t begin, uint32_t end) {
    for (uint32_t token = begin / kVectorBytes; token < end / kVectorBytes; ++token) visit(head, token);
  });
}

template <uint32_t kPairs>
[[gnu::always_inline]] inline Row head_of(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index) {
  return Row::at(memory, heads.input, token, 2 * kPairs, index * 2 * kPairs);
}

// A head after its norm, if the model has one, and RoPE.
template <uint32_t kPairs>
[[gnu::always_inline]] inline Row with_rope(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index,
                                            Word* result) {
  constexpr uint32_t kHalf = kPairs * kWords;
  const Row head = head_of<kPairs>(heads, memory, token, index);
  int32_t exponent = 0;
  if (heads.normalises != 0) {
    exponent = normalised(memory, heads.norm, head, result).exponent;
  } else {
    const int32_t up = kFullBits - head.bits();
    for (uint32_t i = 0; i < 2 * kHalf; ++i) result[i] = Shift(up)(head.words[i]);
    exponent = head.exponent - up;
  }
  const Word* rope_table = memory.at<Word>(heads.rope_table) + (memory.step.position + token) * kHalf;
  for (uint32_t i = 0; i < kHalf; ++i) {
    const Word first = result[i];
    const Word second = result[kHalf + i];
    result[i] = half_times(first, rope_table[i]) - half_times(second, rope_table[i] << 16);
    result[kHalf + i] = half_times(second, rope_table[i]) + half_times(first, rope_table[i] << 16);
  }
  return {result, 2 * kHalf, exponent};
}

// Rounds a head, times 2^up, into the halves of words, which are `pitch` Words from one vector to the next. Returns
// their exponent.
[[gnu::always_inline]] inline int32_t pack(Row head, int32_t up, Word* result, uint32_t pitch = kWords) {
  const Rounder round(up);
  const uint32_t half = head.size / 2;
  for (uint32_t i = 0; i < half; ++i)
    result[i / kWords * pitch + i % kWords] = halves(round(head.words[i]), round(head.words[half + i]));
  return head.exponent - up;
}

// The shift that gives weights all the bits that they may have. The margin is for rounding them.
int32_t weights_up(int32_t largest_bits, uint64_t total) {
  return -max(largest_bits - kWeightBits, bit_width(total + total / 8) - kTotalBits);
}

[[gnu::always_inline]] inline int32_t pack_query(Row query, Real scale, Word* result) {
  Tally total;
  for (uint32_t i = 0; i < query.size; ++i) {
    query.words[i] = half_times(query.words[i] >> 2, word(static_cast<int32_t>(scale.mantissa)));
    total.add(magnitude(query.words[i]));
  }
  query.exponent += 2 + scale.exponent + 31;
  return pack(query, weights_up(query.bits(), total.total()), result);
}

// The positions that a query sees, in Words. In the last, lanes past them hold stale numbers.
struct Seen {
  uint32_t count;

  uint32_t size() const { return wire::ceil_div(count, kWordLanes); }

  // Negative in the lanes of the first Word that are seen. Each further Word's are kWordLanes more.
  Word first() const { return lane_numbers() - word(static_cast<int32_t>(count)); }
};

// The largest of the scores, and of the values' exponents.
using Peaks = int32_t[2];

// In powers of two, times 2^kScoreBits.
template <uint32_t kPairs>
[[gnu::always_inline]] inline void score(const int32_t* keys, const Word* exponents, const Word* value_exponents,
                                         const Word* query, int32_t exponent, Seen seen, Word* scores, Peaks& peaks) {
  constexpr int32_t kReach = (1 << 30) - 1;
  constexpr uint32_t kDepth = kPairs * kLanes;
  const Word least = word(-kReach);
  Word largest = least;
  Word top = word(-(1 << 20));
  Word past = seen.first();
  for (uint32_t first = 0; first < seen.size(); first += kWords, keys += kDepth * kLanes) {
    Word low[kWords];
    Word high[kWords];
    if (first + kWords < seen.size()) prefetch(keys + kDepth * kLanes, kLanes * kVectorBytes);
    multiply_halves(keys, reinterpret_cast<const int32_t*>(query), kDepth, low, high);
    for (uint32_t lane = 0, i = first; lane < kWords; ++lane, ++i, past += word(kWordLanes)) {
      const Word up = within_reach(exponents[i] + word(exponent + kScoreBits), word(30));
      const Word score = moved(within_reach(low[lane] + high[lane], moved(word(kReach), -larger(up, word(0)))), up);
      largest = larger(largest, past < 0 ? score : least);
      top = larger(top, past < 0 ? value_exponents[i] : least);
      scores[i] = score;
    }
  }
  reduce_both(largest, top, kLarger, peaks);
}

// Two of Newton's steps take a straight line's error of 1/17 below 2^-16.
[[gnu::always_inline]] inline Real inverse(Real value) {
  uint32_t y = (uint64_t{48} << 30) / 17 - scaled((uint64_t{32} << 30) / 17, value.mantissa, 31);  // in Q30
  for (int step = 0; step < 2; ++step) y = scaled(y, (2U << 30) - scaled(y, value.mantissa, 31), 30);
  return real(y, -61 - value.exponent);
}

// Turns scores into the weights of values, which have exponents of their own, in both halves of words. Returns what to
// multiply the weighted sum by.
[[gnu::always_inline]] inline Real weigh(Word* scores, const Peaks& peaks, const Word* exponents, Seen seen) {
  const auto [largest, top] = peaks;
  Tally shares;
  Tally weights;
  Word heaviest = word(0);
  Word past = seen.first();
  for (uint32_t i = 0; i < seen.size(); ++i, past += word(kWordLanes)) {
    const Word below = larger(smaller(word(largest) - scores[i], word(31 << kScoreBits)), word(0));
    const Word share = halved<half_times>(below << (24 - kScoreBits)) & (past >> 31);
    const Word weight = moved(share, larger(smaller(exponents[i] - word(top), word(0)), word(-31)));
    shares.add(share);
    weights.add(weight);
    heaviest = larger(heaviest, weight);
    scores[i] = weight;
  }

  const int32_t up = weights_up(bit_width(static_cast<uint32_t>(reduced(heaviest, kLarger))), weights.total());
  const Rounder round(up);
  for (uint32_t i = 0; i < seen.size(); ++i) scores[i] = halves(round(scores[i]), round(scores[i]));
  const Real factor = inverse(real(shares.total(), 0));
  return {factor.mantissa, factor.exponent + top - up};
}

template <uint32_t kPairs>
[[gnu::noinline]] void append(const Heads& given, const Memory& memory, Share share) {
  constexpr uint32_t kDepth = kPairs * kLanes;
  const Heads heads = given;  // or every store would have it read again
  for_each_head(
      share, heads.keys, memory.step.tokens, [&](uint32_t head, uint32_t token) __attribute__((always_inline)) {
        const uint32_t position = memory.step.position + token;
        int32_t* const exponents = heads.exponents(memory, head) + position;

        Word words[2 * kPairs * kWords];
        Word packed[kPairs * kWords];
        const Row key = with_rope<kPairs>(heads, memory, token, heads.queries + head, words);
        exponents[0] = pack(key, kCachedBits - key.bits(), packed);

        const Row value = head_of<kPairs>(heads, memory, token, heads.queries + heads.keys + head);
        exponents[heads.capacity] = pack(value, kCachedBits - value.bits(),
                                         reinterpret_cast<Word*>(heads.cached_values(memory, head) + position * kLanes),
                                         heads.capacity * kWords);

        // A position is a lane of the keys.
        int32_t* const lane = heads.cached_keys(memory, head) + position / kLanes * kDepth * kLanes + position % kLanes;
        scatter(packed, kDepth, lane);
      });
}

template <uint32_t kPairs>
[[gnu::noinline]] void attend(const wire::Attention& given, const Memory& memory, Share share) {
  const wire::Attention command = given;
  const Heads& heads = command.heads;
  const uint32_t sharing = heads.queries / heads.keys;
  uint32_t head = 0;
  for_each_head(share, heads.queries, memory.step.tokens,
                [&](uint32_t index, uint32_t token) __attribute__((always_inline)) {
                  while ((head + 1) * sharing <= index) ++head;
                  const Seen seen{memory.step.position + token + 1};
                  const int32_t* const keys = heads.cached_keys(memory, head);
                  const int32_t* const values = heads.cached_values(memory, head);
                  const auto* const key_exponents = reinterpret_cast<const Word*>(heads.exponents(memory, head));
                  const Word* const value_exponents = key_exponents + heads.capacity / kWordLanes;
                  prefetch(keys, kLanes * kVectorBytes);
                  prefetch(key_exponents, wire::ceil_div(seen.count, kLanes) * kVectorBytes);
                  prefetch(value_exponents, wire::ceil_div(seen.count, kLanes) * kVectorBytes);

                  Word words[2 * kPairs * kWords];
                  Word query[kPairs * kWords];
                  alignas(kVectorBytes) Word scores[wire::kMaxContext / kWordLanes];
                  Peaks peaks;
                  const int32_t exponent =
                      pack_query(with_rope<kPairs>(heads, memory, token, index, words), command.scale, query);
                  score<kPairs>(keys, key_exponents, value_exponents, query, exponent, seen, scores, peaks);
                  for (uint32_t pair = 0; pair < kPairs; ++pair)
                    prefetch(values + pair * heads.capacity * kLanes, kLanes * kVectorBytes);
                  const Real factor = weigh(scores, peaks, value_exponents, seen);

                  int32_t* const start = command.output.at(memory, token * heads.queries + index);
                  Word* const result = reinterpret_cast<Word*>(start + kLanes);
                  const Word mantissa = word(static_cast<int32_t>(factor.mantissa));
                  for (uint32_t pair = 0; pair < kPairs; ++pair) {
                    Word low[kWords];
                    Word high[kWords];
                    multiply_halves(values + pair * heads.capacity * kLanes, reinterpret_cast<const int32_t*>(scores),
                                    seen.count, low, high);
                    for (uint32_t i = 0; i < kWords; ++i) {
                      result[pair * kWords + i] = half_times(low[i], mantissa);
                      result[(kPairs + pair) * kWords + i] = half_times(high[i], mantissa);
                    }
                  }
                  *start = factor.exponent + 31;
                });
}

}  // namespace

void run(const wire::KvAppend& command, const Memory& memory, Share share) {
  with_pairs(command.heads.pairs, [&]<uint32_t kPairs>() { append<kPairs>(command.heads, memory, share); });
}

void run(const wire::Attention& command, const Memory& memory, Share share) {
  with_pairs(command.heads.pairs, [&]<uint32_t kPairs>() { attend<kPairs>(command, memory, share); });
}

}  // namespace hexane::kernels
