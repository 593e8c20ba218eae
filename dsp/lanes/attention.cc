// Keys and values have 13 bits or 8. Queries and softmax weights have 16, and add up to so little that no sum
// overflows.
#include "dsp/lanes/attention_tasks.h"
#include "dsp/lanes/heads.h"
#include "dsp/lanes/streaming.h"

namespace hexane::kernels {
namespace {

using wire::Attention;
using wire::KvLayout;
using wire::KvSpan;

constexpr int32_t kWeightBits = 14;
constexpr int32_t kTotalBits = 18;
constexpr int32_t kScoreBits = 12;    // after the point
constexpr int32_t kRotatedBits = 12;  // of a rotated query, whose numbers are all of a size
constexpr int32_t kNarrowUp = 2;      // which its products with 8-bit keys have room for
constexpr int32_t kHeadroomBits = 7;  // for the sum of the chunks of the longest context

// The shift that gives weights all the bits that they may have. The margin is for rounding them.
int32_t weights_up(int32_t largest_bits, uint64_t total) {
  return -max(largest_bits - kWeightBits, bit_width(total + total / 8) - kTotalBits);
}

template <bool kIsNarrow>
struct DotSums : HalfSums {};
template <>
struct DotSums<true> : ByteSums {};

// A query, ready to multiply keys.
struct Query {
  uint32_t row;  // of the output
  KvSpan::Part seen;
  int32_t exponent;
  int32_t excess;  // that a narrow cache's offset adds to each product
};

template <KvLayout kLayout>
[[gnu::always_inline]] inline Query prepare(const Attention& command, const Memory& memory, const KvSpan& span,
                                            uint32_t token, uint32_t index, Word* numbers) {
  constexpr uint32_t kHalf = kLayout.pairs * kWords;
  Word words[2 * kHalf];
  Row query = with_rope<kLayout>(command.heads, memory, token, index, words);
  Tally total;
  for (Word& number : words) {
    number = half_times(number >> 2, word(static_cast<int32_t>(command.scale.mantissa)));
    total.add(magnitude(number));
  }
  query.exponent += 2 + command.scale.exponent + 31;
  Query result{
      token * command.heads.queries + index,
      {span.first_seen(memory.step.position + token), memory.step.position + token + 1},
      pack(query, kLayout.is_narrow ? kRotatedBits - query.bits() : weights_up(query.bits(), total.total()), numbers),
      0};
  if constexpr (kLayout.is_narrow) {
    Word sum = word(0);
    for (uint32_t i = 0; i < kHalf; ++i) sum += (numbers[i] << 16 >> 16) + (numbers[i] >> 16);
    result.excess = reduced(sum, kPlus) * kByteOffset;
    result.exponent -= kNarrowUp;
    for (uint32_t i = 0; i < kHalf; i += kWords) to_planes(numbers + i, numbers + i);
  }
  return result;
}

// The scales of a chunk's keys or values, taken apart once for all its queries.
struct Scales {
  Word* exponents;
  Word* mantissas;  // only in a narrow cache

  template <KvLayout kLayout>
  [[gnu::always_inline]] void set(uint32_t index, Word scale) const {
    exponents[index] = kLayout.is_narrow ? scale << 16 >> 16 : scale;
    if constexpr (kLayout.is_narrow) mantissas[index] = scale & word(INT32_MAX);
  }
};

// The part of a chunk that a query sees. In its last block, the lanes past that hold stale numbers, and so may those
// before a window.
template <KvLayout kLayout>
struct Chunk {
  const uint8_t* start;  // in the cache
  const uint8_t* copy;   // of its first blocks, in VTCM
  uint32_t copied;
  uint32_t positions;
  bool is_cold;  // no query has read the blocks that are not copied
  Scales keys;
  Scales values;
  uint32_t hidden = 0;  // of the first positions

  uint32_t blocks() const { return wire::ceil_div(positions, kLanes); }

  // The lanes of the first Word are seen where the first of these is less than the second. Each further Word's are
  // kWordLanes more. Hidden ones wrap round, so one comparison checks both ends.
  Word first() const { return lane_numbers() + word(static_cast<int32_t>(INT32_MIN - hidden)); }
  Word limit() const { return word(static_cast<int32_t>(INT32_MIN + positions - hidden)); }

  // Fetches a part of the first block that is not copied.
  void fetch(uint32_t offset, uint32_t bytes) const {
    if (is_cold && copied < blocks()) prefetch(start + copied * kLayout.block_bytes() + offset, bytes);
  }

  void fetch_scales() const {
    if (is_cold && copied < blocks())
      prefetch_rows(start + copied * kLayout.block_bytes(), kLayout.keys_offset(), blocks() - copied,
                    kLayout.block_bytes());
  }

  [[gnu::always_inline]] void read_scales() const {
    for (uint32_t block = 0; block < blocks(); ++block) {
      const auto* const scales =
          reinterpret_cast<const Word*>((block < copied ? copy : start) + block * kLayout.block_bytes());
      for (uint32_t i = 0; i < kWords; ++i) {
        const Word both[] = {scales[i], scales[kWords + i]};
        keys.set<kLayout>(block * kWords + i, both[0]);
        values.set<kLayout>(block * kWords + i, both[1]);
      }
    }
  }

  // Calls `visit` with that part of each block, and fetches the next block's.
  [[gnu::always_inline]] void for_each_block(uint32_t offset, uint32_t bytes, auto visit) const {
    const uint32_t in_vtcm = min(copied, blocks());
    const uint8_t* part = copy + offset;
    for (uint32_t left = in_vtcm; left > 0; --left, part += kLayout.block_bytes()) visit(part);
    part = start + in_vtcm * kLayout.block_bytes() + offset;
    for (uint32_t left = blocks() - in_vtcm; left > 0; --left, part += kLayout.block_bytes()) {
      if (is_cold && left > 1) prefetch(part + kLayout.block_bytes(), bytes);
      visit(part);
    }
  }
};

// A number for each position of a chunk. Each pass reads and writes separate arrays, or its loop is not pipelined.
template <KvLayout kLayout>
using PerPosition = Word[kLayout.chunk_blocks() * kWords];

template <KvLayout kLayout>
[[gnu::always_inline]] inline void multiply_keys(const Chunk<kLayout>& chunk, const Word* query, Word* products) {
  const auto* const numbers = reinterpret_cast<const int32_t*>(query);
  const auto multiply = [&](const uint8_t* keys) __attribute__((always_inline)) {
    DotSums<kLayout.is_narrow> sums;
    for (uint32_t pair = 0; pair < kLayout.pairs; ++pair) {
      const uint8_t* const vectors = keys + pair * (kLayout.keys_bytes() / kLayout.pairs);
      if constexpr (kLayout.is_narrow) {
        sums.template add<kLanes / 2>(vectors, numbers + pair * kLanes);
      } else {
        sums.add(vectors, numbers + pair * kLanes);
      }
    }
    for (uint32_t i = 0; i < kWords; ++i) *products++ = sums.total(i);
  };
  chunk.for_each_block(kLayout.keys_offset(), kLayout.keys_bytes(), multiply);
}

// The largest score, and the largest exponent of a value.
using Peaks = int32_t[2];

// Scores are in powers of two, times 2^kScoreBits. A position that is not seen gets one so far below any other that its
// share is zero.
template <KvLayout kLayout>
[[gnu::always_inline]] inline void score(const Chunk<kLayout>& chunk, const Query query, const Word* products,
                                         Word* scores, Peaks& peaks) {
  constexpr int32_t kReach = (1 << 30) - (64 << kScoreBits);
  const Word least = word(1 - (1 << 30));
  Word largest = least;
  Word top = word(-(1 << 20));
  const Word limit = chunk.limit();
  Word place = chunk.first();
  for (uint32_t i = 0; i < chunk.blocks() * kWords; ++i, place += word(kWordLanes)) {
    Word product = products[i];
    if constexpr (kLayout.is_narrow)
      product = half_times((product - word(query.excess)) << kNarrowUp, chunk.keys.mantissas[i]);
    const Word up = within_reach(chunk.keys.exponents[i] + word(query.exponent + kScoreBits), word(30));
    const Word score = moved(within_reach(product, moved(word(kReach), -larger(up, word(0)))), up);
    scores[i] = place < limit ? score : least;
    largest = larger(largest, scores[i]);
    top = larger(top, place < limit ? chunk.values.exponents[i] : least);
  }
  reduce_both(largest, top, kLarger, peaks);
}

// The weighted sum of some values, and the total of their weights. In memory it is a row, whose first vector has both
// scalars.
template <uint32_t kPairs>
struct Partial {
  static constexpr uint32_t kSize = 2 * kPairs * kWords;

  Word sums[kSize];
  int32_t exponent;
  Real total;

  [[gnu::always_inline]] static Partial at(const int32_t* row) {
    Partial partial{{}, row[0], {static_cast<uint32_t>(row[1]), row[2]}};
    for (uint32_t i = 0; i < kSize; ++i) partial.sums[i] = reinterpret_cast<const Word*>(row + kLanes)[i];
    return partial;
  }

  [[gnu::always_inline]] void store(int32_t* row) const {
    row[0] = exponent;
    row[1] = static_cast<int32_t>(total.mantissa);
    row[2] = total.exponent;
    for (uint32_t i = 0; i < kSize; ++i) reinterpret_cast<Word*>(row + kLanes)[i] = sums[i];
  }

  [[gnu::always_inline]] void add(const Partial& other) {
    const int32_t common = max(exponent, other.exponent);
    const Shift own(exponent - common);
    const Shift others(other.exponent - common);
    for (uint32_t i = 0; i < kSize; ++i) sums[i] = own(sums[i]) + others(other.sums[i]);
    exponent = common;
    total = total + other.total;
  }

  [[gnu::always_inline]] void store_mean(int32_t* row) const {
    const Real factor = inverse(total);
    row[0] = exponent + factor.exponent + 31;
    for (uint32_t i = 0; i < kSize; ++i)
      reinterpret_cast<Word*>(row + kLanes)[i] = half_times(sums[i], word(static_cast<int32_t>(factor.mantissa)));
  }
};

// Turns scores into the weights of values, which have scales of their own, and sums those. A score of `reference` has a
// share of 1.
template <KvLayout kLayout>
[[gnu::always_inline]] inline Partial<kLayout.pairs> weigh(const Chunk<kLayout>& chunk, const Word* scores, int32_t top,
                                                           int32_t reference) {
  constexpr uint32_t kPairs = kLayout.pairs;
  const uint32_t size = chunk.blocks() * kWords;
  PerPosition<kLayout> weights;
  Tally shares;
  Tally total;
  Word heaviest = word(0);
  for (uint32_t i = 0; i < size; ++i) {
    const Word below = larger(smaller(word(reference) - scores[i], word(31 << kScoreBits)), word(0));
    const Word share = halved<half_times>(below << (24 - kScoreBits));
    const Word weight = moved(kLayout.is_narrow ? half_times(share, chunk.values.mantissas[i]) : share,
                              larger(smaller(chunk.values.exponents[i] - word(top), word(0)), word(-31)));
    shares.add(share);
    total.add(weight);
    heaviest = larger(heaviest, weight);
    weights[i] = weight;
  }

  // A chunk of 8-bit values is too short for any weights to overflow its sums.
  static_assert(kLayout.chunk_blocks() * kLanes << (kWeightBits + 7) <= 1 << 30);
  const int32_t up =
      weights_up(bit_width(static_cast<uint32_t>(reduced(heaviest, kLarger))), kLayout.is_narrow ? 0 : total.total());
  const Rounder round(up);
  alignas(kVectorBytes) PerPosition<kLayout> rounded;
  Word sum = word(0);
  for (uint32_t first = 0; first < size; first += kWords) {
    for (uint32_t i = first; i < first + kWords; ++i) {
      const Word weight = round(weights[i]);
      sum += weight;
      rounded[i] = kLayout.is_narrow ? weight : halves(weight, weight);
    }
    if constexpr (kLayout.is_narrow) to_planes(rounded + first, rounded + first);
  }
  Partial<kPairs> result{{}, top - up, real(shares.total(), 0)};

  constexpr uint32_t kParts = kLayout.is_narrow ? 2 * kPairs : kPairs;
  DotSums<kLayout.is_narrow> sums[kParts];
  const auto* numbers = reinterpret_cast<const int32_t*>(rounded);
  const auto multiply = [&](const uint8_t* values) __attribute__((always_inline)) {
    for (uint32_t part = 0; part < kParts; ++part) {
      const uint8_t* const vectors = values + part * (kLayout.keys_bytes() / kParts);
      if constexpr (kLayout.is_narrow) {
        sums[part].template add<kLanes / kPlaneChannels>(vectors, numbers);
      } else {
        sums[part].add(vectors, numbers);
      }
    }
    numbers += kLanes;
  };
  chunk.for_each_block(kLayout.values_offset(), kLayout.keys_bytes(), multiply);
  const Word excess = word(kLayout.is_narrow ? reduced(sum, kPlus) * kByteOffset : 0);
  for (uint32_t i = 0; i < kParts * kWords; ++i) {
    if constexpr (kLayout.is_narrow) {
      result.sums[i] = sums[i / kWords].total(i % kWords) - excess;
    } else {
      result.sums[i] = sums[i / kWords].low(i % kWords);
      result.sums[kPairs * kWords + i] = sums[i / kWords].high(i % kWords);
    }
  }
  return result;
}

template <KvLayout kLayout>
[[gnu::always_inline]] inline void attend(const Attention& command, const Memory& memory, const KvSpan& span,
                                          const Chunk<kLayout>& chunk, uint32_t start, const Query& query,
                                          const Word* numbers) {
  PerPosition<kLayout> products;
  PerPosition<kLayout> scores;
  Peaks peaks;
  multiply_keys(chunk, numbers, products);
  chunk.fetch(kLayout.values_offset(), kLayout.keys_bytes());
  score(chunk, query, products, scores, peaks);

  // Chunks that are to be merged measure their scores from whole powers of two, so that merging takes only shifts.
  const uint32_t chunks = span.chunk_of(query.seen.end - 1) - span.chunk_of(query.seen.begin) + 1;
  const int32_t power = (peaks[0] >> kScoreBits) + 1;
  Partial partial = weigh(chunk, scores, peaks[1], chunks == 1 ? peaks[0] : power << kScoreBits);
  int32_t* const output = command.output.at(memory, query.row);
  if (chunks > 1) {
    for (Word& sum : partial.sums) sum >>= kHeadroomBits;
    partial.exponent += power + kHeadroomBits;
    partial.total.exponent += power;
    const uint32_t number = span.chunk_of(start) - span.chunk_of(query.seen.begin);
    if (command.divides_chunks())
      return partial.store(command.partials.at(memory, query.row * span.most_chunks + number));
    if (number > 0) partial.add(partial.at(output));
    if (number + 1 < chunks) return partial.store(output);
  }
  partial.store_mean(output);
}

// The blocks that earlier steps completed are in DDR, and are copied. The rest may be in the caches alone.
struct Piece : AttentionTask {
  KvSpan::Part positions;
  const uint8_t* start;
  uint32_t copied_blocks;
  uint32_t bytes;

  void for_each_run(auto visit) const {
    if (bytes > 0) visit(start, bytes);
  }
};

template <KvLayout kLayout>
[[gnu::noinline]] void attend(const Attention& given, const Memory& memory, Share share, Worker& worker) {
  Attention command = given;
  const wire::Step step = memory.step;
  const Heads& heads = command.heads = heads_for(given, step);
  const KvSpan span(kLayout, heads.capacity, command.positions);
  const uint32_t sharing = heads.queries / heads.keys;
  const Streaming streaming(worker, heads.cache.buffer != wire::kVtcm, kLayout.head_bytes(span.chunk_size()));
  const uint32_t lap = span.lap_of(span.first_seen(step.position));
  const uint32_t old = streaming.copies() ? step.position : 0;

  AttentionTasks tasks(command.divides_chunks(), heads.keys, step.tokens * sharing,
                       span.chunks(step.position, step.tokens), share);
  const auto next = [&](Piece& piece) __attribute__((always_inline)) {
    if (!tasks.next(piece)) return false;
    const auto [first, end] = piece.positions = span.part(step.position, step.tokens, piece.chunk);
    piece.start = memory.at(heads.cache) + kLayout.head_bytes(piece.head * span.slots + span.slot_of(first, lap));
    piece.copied_blocks = (min(old, end) - min(old, first)) / kLanes;
    piece.bytes = piece.copied_blocks * kLayout.block_bytes();
    return true;
  };

  Query queries[AttentionTask::kMostQueries];
  alignas(kVectorBytes) Word numbers[AttentionTask::kMostQueries][kLayout.pairs * kWords];
  streaming.run<Piece>(next, [&](const Piece& piece, const uint8_t* copy) __attribute__((always_inline)) {
    const auto [first, end] = piece.positions;
    const uint32_t count = piece.queries.end - piece.queries.begin;
    PerPosition<kLayout> key_exponents, key_mantissas, value_exponents, value_mantissas;
    Chunk<kLayout> chunk{piece.start,
                         copy != nullptr ? copy : piece.start,
                         piece.copied_blocks,
                         end - first,
                         heads.cache.buffer != wire::kVtcm,
                         {key_exponents, key_mantissas},
                         {value_exponents, value_mantissas}};
    chunk.fetch_scales();

    uint32_t turn = step.tokens > 1 ? piece.queries.begin / sharing : 0;
    for (uint32_t i = 0, member = piece.queries.begin - turn * sharing; piece.starts_batch && i < count; ++i) {
      // Early and late tokens take turns, so that every share has as many positions to read.
      const uint32_t token = turn % 2 == 0 ? step.tokens - 1 - turn / 2 : turn / 2;
      queries[i] = prepare<kLayout>(command, memory, span, token, piece.head * sharing + member, numbers[i]);
      if (++member == sharing) member = 0, ++turn;
    }
    chunk.fetch(kLayout.keys_offset(), kLayout.keys_bytes());
    chunk.read_scales();
    for (uint32_t i = 0; i < count; ++i) {
      const KvSpan::Part seen = queries[i].seen;
      if (seen.end <= first || seen.begin >= end) continue;
      chunk.positions = min(seen.end, end) - first;
      chunk.hidden = seen.begin - min(seen.begin, first);
      attend(command, memory, span, chunk, first, queries[i], numbers[i]);
      chunk.is_cold = false;
    }
  });
}

template <KvLayout kLayout>
[[gnu::noinline]] void merge(const Attention& given, const Memory& memory) {
  using Sum = Partial<kLayout.pairs>;
  const Attention command = given;
  const KvSpan span(kLayout, command.heads.capacity, command.positions);
  for (uint32_t token = 0, row = 0; token < memory.step.tokens; ++token) {
    const uint32_t chunks = span.chunks(memory.step.position + token, 1);
    for (uint32_t left = command.heads.queries; left > 0; --left, ++row) {
      if (chunks == 1) continue;
      const int32_t* next = command.partials.at(memory, row * span.most_chunks);
      Sum sum = Sum::at(next);
      for (uint32_t chunk = 1; chunk < chunks; ++chunk) sum.add(Sum::at(next += (1 + 2 * kLayout.pairs) * kLanes));
      sum.store_mean(command.output.at(memory, row));
    }
  }
}

}  // namespace

void run(const Attention& command, const Memory& memory, Share share, Worker& worker) {
  // With few heads and a short text, some threads have no chunk.
  const uint32_t chunks = command.heads.keys * command.span().chunks(memory.step.position, memory.step.tokens);
  if (const auto [begin, end] = share.of(chunks); command.divides_chunks() && begin == end)
    return worker.await_inputs(worker);
  with_layout(command.layout(), [&]<KvLayout kLayout>() { attend<kLayout>(command, memory, share, worker); });
}

bool join(const Attention& command, const Memory& memory, TileParts&) {
  if (!command.divides_chunks() || command.span().chunks(memory.step.position, memory.step.tokens) == 1) return false;
  with_layout(command.layout(), [&]<KvLayout kLayout>() { merge<kLayout>(command, memory); });
  return true;
}

}  // namespace hexane::kernels
