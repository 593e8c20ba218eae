// The output head in two stages: see dsp/wire/head.h.
#include "dsp/lanes/dots.h"
#include "dsp/lanes/hadamard.h"
#include "dsp/lanes/streaming.h"
#include "dsp/lanes/tiles.h"

namespace hexane::kernels {
namespace {

using wire::CoarseGemm;
using wire::Strands;

void rotate(const wire::Rotate& command, const Memory& memory, uint32_t index) {
  constexpr uint32_t kSpanWords = wire::Codes::kSpan * kWords;
  const Row input = Row::at(memory, command.input, index, command.input.blocks);
  const Row gains = Row::at(memory, {command.gains, 0}, 0, 0);
  const Row rotated = Row::at(memory, command.rotated, index, command.rotated.blocks);
  const int32_t up = kFullBits - input.bits();
  for (uint32_t first = 0; first < rotated.size; first += 2 * kWords) {
    Word words[2 * kWords];
    for (uint32_t i = 0; i < 2 * kWords; ++i)
      words[i] = first + i < input.size ? times(Shift(up)(input.words[first + i]), gains.words[first + i]) : word(0);
    hadamard(words, words + kWords);
    for (uint32_t i = 0; i < 2 * kWords; ++i) rotated.words[first + i] = words[i];
  }

  const int32_t down = rotated.bits() - 7;
  const Rounder round(-down);
  int32_t* const codes = command.codes.at(memory, index);
  Word sum = word(0);
  for (uint32_t first = 0; first < rotated.size; first += kSpanWords) {
    Word words[kSpanWords];
    for (uint32_t i = 0; i < kSpanWords; ++i) {
      words[i] = first + i < rotated.size ? smaller(round(rotated.words[first + i]), word(INT8_MAX)) : word(0);
      sum += words[i];
    }
    to_bytes(words, reinterpret_cast<uint8_t*>(codes + kLanes) + first * kWordLanes);
  }
  codes[0] = input.exponent - up + gains.exponent + 31 + kHadamardExponent + down;
  codes[1] = reduced(sum, kPlus);
}

// `ahead` is the next tile's weights, if they are to be fetched from DDR.
[[gnu::always_inline]] inline void score_strands(const CoarseGemm& command, const uint8_t* tile, const uint8_t* ahead,
                                                 const int32_t* codes, Word* scores) {
  constexpr int32_t kUp = 7;  // which any sum has room for
  Word sums[Strands::kOutputs * kWords];
  multiply_two_bits(tile + Strands::kOutputs * kVectorBytes, codes + kLanes, command.input.blocks, ahead, sums);
  const auto* const factors = reinterpret_cast<const Word*>(tile);
  const Shift shift(command.exponent + codes[0] + 15 - kUp);
  const auto logit = [&](uint32_t i) {
    return shift(half_times((sums[i] + sums[i] - word(3 * codes[1])) << kUp, factors[i])) +
           (factors[i] << 16 >> (16 - CoarseGemm::kBiasBits));
  };
  for (uint32_t i = 0; i < kWords; ++i)
    scores[i] = larger(larger(logit(i), logit(kWords + i)), larger(logit(2 * kWords + i), logit(3 * kWords + i)));
}

struct CoarsePiece {
  const uint8_t* start;
  uint32_t bytes;
  wire::Range tiles;

  void for_each_run(auto visit) const { visit(start, bytes); }
};

uint32_t count_above(Row scores, int32_t threshold) {
  Word count = word(0);
#pragma GCC unroll 4
  for (uint32_t i = 0; i < scores.size; ++i) count = scores.words[i] > word(threshold) ? count + word(1) : count;
  return reduced(count, kPlus);
}

// Appends the strands whose scores are from `low` to `high`, while the list has room. Each lane first gathers the
// answers of 32 vectors in its bits, so that the scalar loop turns once for each strand that it finds.
int32_t* list_between(Row scores, int32_t low, int32_t high, int32_t* list, const int32_t* end) {
  const uint32_t vectors = scores.size / kWords;
  for (uint32_t first = 0; first < vectors && list < end; first += 32) {
    Word found[kWords] = {};
    const uint32_t count = min(32U, vectors - first);
    for (uint32_t vector = first + count; vector-- > first;) {
      for (uint32_t i = 0; i < kWords; ++i) {
        const Word score = scores.words[vector * kWords + i];
        const Word doubled = found[i] + found[i];
        found[i] = smaller(larger(score, word(low)), word(high)) == score ? doubled + word(1) : doubled;
      }
    }
    const auto* const lanes = in_memory<uint32_t>(found);
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      for (uint32_t bits = lanes[lane]; bits != 0 && list < end; bits &= bits - 1)
        *list++ = static_cast<int32_t>((first + __builtin_ctz(bits)) * kLanes + lane);
    }
  }
  return list;
}

// Bisects until most of the list scores over `high`, and the rest can come from `low` up.
void shortlist(Row scores, int32_t* list, uint32_t count) {
  Word most = word(INT32_MIN);
  Word least = word(INT32_MAX);
  for (uint32_t i = 0; i < scores.size; ++i) {
    most = larger(most, scores.words[i]);
    least = smaller(least, scores.words[i]);
  }
  int32_t high = reduced(most, kLarger);
  int32_t low = ~reduced(~least, kLarger);
  uint32_t above = 0;
  while (low < high && above < count - count / 8) {
    const auto middle = static_cast<int32_t>((int64_t{low} + high) >> 1);
    if (const uint32_t found = count_above(scores, middle); found >= count) {
      low = middle + 1;
    } else {
      high = middle;
      above = found;
    }
  }
  const int32_t* const end = list + count;
  if (above > 0) list = list_between(scores, high + 1, INT32_MAX, list, end);
  list_between(scores, low, high, list, end);
}

// The strands of one tile, and the rows to multiply it by.
struct HeadPiece {
  Patch patch;
  const uint8_t* strands[Strands::kInTile];
  uint32_t strand_bytes;
  bool is_contiguous;

  void for_each_run(auto visit) const {
    if (is_contiguous) return visit(strands[0], Strands::kInTile * strand_bytes);
    for (const uint8_t* strand : strands) visit(strand, strand_bytes);
  }
};
static_assert(Strands::kInTile <= Streaming::kMostRuns);

}  // namespace

void run(const wire::Rotate& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(memory.step.logits);
  for (uint32_t index = begin; index < end; ++index) rotate(command, memory, index);
}

void run(const CoarseGemm& given, const Memory& memory, Share share, Worker& worker) {
  const CoarseGemm command = given;
  const uint32_t tile_bytes = command.tile_bytes();
  const uint32_t piece_tiles = Streaming::tiles_in_piece(worker, tile_bytes);
  const Streaming streaming(worker, !is_writable(command.weights), piece_tiles * tile_bytes);
  wire::Range left = share.of(command.output.blocks);
  const uint32_t end = left.end;
  const auto next = [&](CoarsePiece& piece) {
    const uint32_t count = min(piece_tiles, end - left.begin);
    piece = {
        memory.at(command.weights) + left.begin * tile_bytes, count * tile_bytes, {left.begin, left.begin + count}};
    left.begin += count;
    return count > 0;
  };
  streaming.run<CoarsePiece>(next, [&](const CoarsePiece& piece, const uint8_t* copy) __attribute__((always_inline)) {
    const uint8_t* tile = copy != nullptr ? copy : piece.start;
    for (uint32_t index = piece.tiles.begin; index < piece.tiles.end; ++index, tile += tile_bytes) {
      if (copy == nullptr) prefetch(tile, Strands::kOutputs * kVectorBytes);
      const uint8_t* ahead =
          copy == nullptr && index + 1 < end ? tile + tile_bytes + Strands::kOutputs * kVectorBytes : nullptr;
      for (uint32_t row = 0; row < memory.step.logits; ++row, ahead = nullptr) {
        score_strands(command, tile, ahead, command.input.at(memory, row),
                      Row::at(memory, command.output, row, 1, index).words);
      }
    }
  });
}

void run(const wire::Shortlist& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(memory.step.logits);
  for (uint32_t row = begin; row < end; ++row) {
    shortlist(Row::at(memory, command.input, row, command.input.blocks),
              command.output.at(memory, row) + command.candidates.list_offset(), command.candidates.count);
  }
}

void run(const wire::HeadGemm& command, const Memory& memory, Share share, Worker& worker) {
  const wire::BlockGemm product = command.product();
  const Strands strands{command.matrix};
  const bool is_coarse = memory.step.coarse != 0;
  const uint32_t rows = memory.step.logits;
  const uint32_t strand_bytes = strands.strand_bytes();
  const Streaming streaming(worker, !is_writable(command.matrix.start), strands.tile_bytes());

  // Each row has candidates of its own, so that its logits are the same whatever else is in the step.
  const uint32_t listed_tiles = command.candidates.count / Strands::kInTile;
  Patches patches(is_coarse ? rows * listed_tiles : command.matrix.tiles, is_coarse ? 1 : rows, share);
  uint32_t row = 0;
  const auto next = [&](HeadPiece& piece) {
    if (!patches.next(1, piece.patch)) return false;
    uint32_t tile = piece.patch.tiles.begin;
    if (is_coarse) {
      while (tile >= (row + 1) * listed_tiles) ++row;
      tile -= row * listed_tiles;
      piece.patch = {{tile, tile + 1}, {row, row + 1}};
    }
    const int32_t* const list = command.output.at(memory, row) + command.candidates.list_offset();
    for (uint32_t i = 0, place = tile * Strands::kInTile; i < Strands::kInTile; ++i, ++place) {
      const uint32_t strand = is_coarse ? min(static_cast<uint32_t>(list[place]), strands.count() - 1) : place;
      piece.strands[i] = memory.at(command.matrix.start) + strand * strand_bytes;
    }
    piece.strand_bytes = strand_bytes;
    piece.is_contiguous = !is_coarse;
    return true;
  };

  if (is_coarse) worker.await_inputs(worker);
  auto* const tile = reinterpret_cast<uint8_t*>(command.scratch.at(memory, share.index));
  const auto before = [&] {
    if (!is_coarse) worker.await_inputs(worker);
  };
  streaming.run<HeadPiece>(next, before, [&](const HeadPiece& piece, const uint8_t* copy) {
    const uint8_t* sources[Strands::kInTile];
    for (uint32_t i = 0; i < Strands::kInTile; ++i) {
      sources[i] = copy != nullptr ? copy + i * strand_bytes : piece.strands[i];
      if (copy == nullptr) prefetch(sources[i], strand_bytes);
    }
    for (uint32_t offset = 0; offset < strand_bytes; offset += kVectorBytes)
      transpose_pairs(sources, offset, tile + Strands::kInTile * offset);
    multiply_tile(product, memory, piece.patch.tiles.begin, piece.patch.rows, tile);
  });
}

}  // namespace hexane::kernels
