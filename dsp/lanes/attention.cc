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

using Head = Word[2 * Heads::kMaxPairs * kWords];

// Head by head, so that threads get early and late tokens alike, and reuse the keys that they have read.
[[gnu::always_inline]] inline void for_each_head(Share share, uint32_t heads, uint32_t tokens, auto visit) {
  for_each_part(share, heads, tokens, [&](uint32_t head, uint32_t begin, uint32_t end) {
    for (uint32_t token = begin / kVectorBytes; token < end / kVectorBytes; ++token) visit(head, token);
  });
}

Row head_of(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index) {
  return Row::at(memory, heads.input, token, 2 * heads.pairs, index * 2 * heads.pairs);
}

// Normalised, if the model does that, and then turned to its position.
[[gnu::always_inline]] inline Row turned(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index,
                                         Head& result) {
  Row head = head_of(heads, memory, token, index);
  if (heads.normalises != 0) head = normalised(memory, heads.norm, head, result);
  const int32_t up = kFullBits - head.bits();
  const Shift shift(up);
  const uint32_t half = head.size / 2;
  const Word* turns = memory.at<Word>(heads.turns) + (memory.step.position + token) * half;
  for (uint32_t i = 0; i < half; ++i) {
    const Word first = shift(head.words[i]);
    const Word second = shift(head.words[half + i]);
    result[i] = half_times(first, turns[i]) - half_times(second, turns[i] << 16);
    result[half + i] = half_times(second, turns[i]) + half_times(first, turns[i] << 16);
  }
  return {result, head.size, head.exponent - up};
}

// Rounds it, times 2^up, into the halves of words, which are `pitch` Words from one vector to the next. Returns their
// exponent.
int32_t pack(Row head, int32_t up, Word* result, uint32_t pitch = kWords) {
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

int32_t pack_query(Row query, Real scale) {
  Tally total;
  for (uint32_t i = 0; i < query.size; ++i) {
    query.words[i] = half_times(query.words[i] >> 2, word(static_cast<int32_t>(scale.mantissa)));
    total.add(magnitude(query.words[i]));
  }
  query.exponent += 2 + scale.exponent + 31;
  return pack(query, weights_up(query.bits(), total.total()), query.words);
}

// The positions that a query sees, in Words. In the last, lanes past them hold stale numbers.
struct Seen {
  uint32_t count;

  uint32_t size() const { return wire::ceil_div(count, kWordLanes); }
  Word mask(uint32_t i) const { return (lane_numbers() + word(static_cast<int32_t>(i * kWordLanes - count))) >> 31; }
};

// In powers of two, times 2^kScoreBits. Returns the largest.
int32_t score(const Heads& heads, const Memory& memory, uint32_t head, const Head& query, int32_t exponent, Seen seen,
              Word* scores) {
  constexpr int32_t kReach = (1 << 30) - 1;
  const uint32_t depth = heads.pairs * kLanes;
  const int32_t* keys = heads.cached_keys(memory, head);
  const auto* exponents = reinterpret_cast<const Word*>(heads.exponents(memory, head));
  Word largest = word(-kReach);
  for (uint32_t first = 0; first < seen.size(); first += kWords, keys += depth * kLanes) {
    Word low[kWords];
    Word high[kWords];
    if (first + kWords < seen.size()) prefetch(keys + depth * kLanes, kLanes * kVectorBytes);
    multiply_halves(keys, reinterpret_cast<const int32_t*>(query), depth, low, high);
    for (uint32_t lane = 0, i = first; lane < kWords; ++lane, ++i) {
      const Word up = within_reach(exponents[i] + word(exponent + kScoreBits), word(30));
      scores[i] = moved(within_reach(low[lane] + high[lane], moved(word(kReach), -larger(up, word(0)))), up);
      largest = larger(largest, ((scores[i] + word(kReach)) & seen.mask(i)) - word(kReach));
    }
  }
  return reduced(largest, kLarger);
}

// Turns scores into the weights of values, which have exponents of their own, in both halves of words. Returns what to
// multiply the weighted sum by.
Real weigh(Word* scores, int32_t largest, const Word* exponents, Seen seen) {
  constexpr int32_t kLeast = -(1 << 20);
  Word tops = word(kLeast);
  for (uint32_t i = 0; i < seen.size(); ++i)
    tops = larger(tops, ((exponents[i] - word(kLeast)) & seen.mask(i)) + word(kLeast));
  const int32_t top = reduced(tops, kLarger);

  Tally shares;
  Tally weights;
  Word heaviest = word(0);
  for (uint32_t i = 0; i < seen.size(); ++i) {
    const Word below = larger(smaller(word(largest) - scores[i], word(31 << kScoreBits)), word(0));
    const Word share = halved(below << (24 - kScoreBits)) & seen.mask(i);
    scores[i] = moved(share, larger(smaller(exponents[i] - word(top), word(0)), word(-31)));
    shares.add(share);
    weights.add(scores[i]);
    heaviest = larger(heaviest, scores[i]);
  }

  const int32_t up = weights_up(bit_width(reduced(heaviest, kLarger)), weights.total());
  const Rounder round(up);
  for (uint32_t i = 0; i < seen.size(); ++i) scores[i] = halves(round(scores[i]), round(scores[i]));
  const Real root = inverse_root(real(shares.total(), 0));
  const Real inverse = root * root;
  return {inverse.mantissa, inverse.exponent + top - up};
}

}  // namespace

void run(const wire::Remember& command, const Memory& memory, Share share) {
  const Heads& heads = command.heads;
  for_each_head(share, heads.keys, memory.step.tokens, [&](uint32_t head, uint32_t token) {
    const uint32_t position = memory.step.position + token;
    int32_t* const exponents = heads.exponents(memory, head) + position;

    Head words;
    const Row key = turned(heads, memory, token, heads.queries + head, words);
    exponents[0] = pack(key, kCachedBits - key.bits(), words);

    const Row value = head_of(heads, memory, token, heads.queries + heads.keys + head);
    exponents[heads.capacity] =
        pack(value, kCachedBits - value.bits(),
             reinterpret_cast<Word*>(heads.cached_values(memory, head) + position * kLanes), heads.capacity * kWords);

    // A position is a lane of the keys.
    const uint32_t depth = heads.pairs * kLanes;
    int32_t* const lane = heads.cached_keys(memory, head) + position / kLanes * depth * kLanes + position % kLanes;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < depth; ++i) lane[i * kLanes] = reinterpret_cast<const int32_t*>(words)[i];
  });
}

void run(const wire::Attend& command, const Memory& memory, Share share) {
  const Heads& heads = command.heads;
  const uint32_t sharing = heads.queries / heads.keys;
  uint32_t head = 0;
  for_each_head(share, heads.queries, memory.step.tokens, [&](uint32_t index, uint32_t token) {
    while ((head + 1) * sharing <= index) ++head;
    const Seen seen{memory.step.position + token + 1};
    prefetch(heads.cached_keys(memory, head), kLanes * kVectorBytes);

    Head query;
    alignas(kVectorBytes) Word scores[wire::kMaxContext / kWordLanes];
    const int32_t exponent = pack_query(turned(heads, memory, token, index, query), command.scale);
    const int32_t largest = score(heads, memory, head, query, exponent, seen, scores);
    prefetch(heads.cached_values(memory, head), kLanes * kVectorBytes);
    const Real factor =
        weigh(scores, largest, reinterpret_cast<const Word*>(heads.exponents(memory, head) + heads.capacity), seen);

    const Row result = Row::at(memory, command.output, token * heads.queries + index, 2 * heads.pairs);
    for (uint32_t pair = 0; pair < heads.pairs; ++pair) {
      multiply_halves(heads.cached_values(memory, head) + pair * heads.capacity * kLanes,
                      reinterpret_cast<const int32_t*>(scores), seen.count, result.words + pair * kWords,
                      result.words + (heads.pairs + pair) * kWords);
    }
    for (uint32_t i = 0; i < result.size; ++i)
      result.words[i] = half_times(result.words[i], word(static_cast<int32_t>(factor.mantissa)));
    *command.output.at(memory, token * heads.queries + index) = factor.exponent + 31;
  });
}

}  // namespace hexane::kernels
