// What a decoder does between its matrix products, but for attention. Most of it ends in quantising a row.
#include "dsp/lanes/activation.h"
#include "dsp/lanes/blocks.h"

namespace hexane::kernels {
namespace {

using wire::Codes;
using wire::Matrix;
using wire::Strands;

// For each block, in whole vectors.
struct Steps {
  static constexpr int32_t kSpareBits = 7;  // of a code, before it is rounded

  Word steps[wire::kMaxBlocks / kWordLanes];
  Word inverses[wire::kMaxBlocks / kWordLanes];
  int32_t up;    // brings the row to its full bits
  int32_t unit;  // then a step of 1 is 2^unit
};

// Calls `visit` with the place in a span of each of its Words, the block, and the Word. Past the end of the row, the
// last block repeats.
[[gnu::always_inline]] inline void for_span(Row row, uint32_t first, auto visit) {
  each_channel([&](uint32_t offset) {
    const uint32_t block = min(first + offset, row.size / kWords - 1);
    for (uint32_t i = 0; i < kWords; ++i) visit(offset * kWords + i, block, row.words[block * kWords + i]);
  });
}

// Steps are whole units, so that they add no error of their own however far below the row's largest they are.
void choose_steps(Row row, Codes codes, Steps& chosen) {
  Word* const steps = chosen.steps;
  for (uint32_t first = 0; first < codes.blocks; first += kLanes) {
    fold(min(kLanes, codes.blocks - first), steps + first / kWordLanes, kLarger, [&](uint32_t span, Word* magnitudes) {
      for_span(row, first + span, [&](uint32_t i, uint32_t, Word value) { magnitudes[i] = magnitude(value); });
    });
  }
  const uint32_t size = wire::ceil_div(codes.blocks, kLanes) * kWords;
  for (uint32_t bit = 1; bit < codes.group; bit *= 2) {
    for (uint32_t i = 0; i < size; ++i) steps[i] = larger(steps[i], partner(steps, i, bit));
  }

  chosen.up = kFullBits - Row{steps, size, 0}.bits();
  const Shift shift(chosen.up);
  Word sixteenths = word(0);
  for (uint32_t i = 0; i < size; ++i) {
    steps[i] = times(shift(steps[i]), word(INT32_MAX / INT8_MAX + 1));
    sixteenths += steps[i] >> 4;
  }
  // Rounding each up adds less than a thirty-second.
  const uint32_t total = reduced(sixteenths, kPlus);
  chosen.unit = max(kFullBits - 6 - 15, bit_width(total + total / 32) + 4 - 17);
  for (uint32_t i = 0; i < size; ++i) {
    steps[i] = (steps[i] >> chosen.unit) + word(1);
    const Word zeros = leading_zeros(steps[i]);
    chosen.inverses[i] =
        moved(reciprocal(moved(steps[i], zeros - word(1))), zeros + word(Steps::kSpareBits - 30 - chosen.unit));
  }
}

[[gnu::noinline]] void quantise(const Memory& memory, Row row, Codes codes, uint32_t index) {
  Steps chosen;
  choose_steps(row, codes, chosen);
  uint8_t* const bytes = codes.bytes(memory, index);
  int32_t* const steps = codes.steps(memory, index);
  *codes.exponent(memory, index) = row.exponent - chosen.up + chosen.unit;

  const Shift shift(chosen.up);
  const auto* inverses = reinterpret_cast<const int32_t*>(chosen.inverses);
  for (uint32_t first = 0; first < codes.blocks; first += kLanes) {
    Word sums[kWords];
    fold(min(kLanes, codes.blocks - first), sums, kPlus, [&](uint32_t span, Word* rounded) {
      for_span(row, first + span, [&](uint32_t i, uint32_t block, Word value) {
        rounded[i] =
            (times(shift(value), word(inverses[block])) + word(1 << Steps::kSpareBits >> 1)) >> Steps::kSpareBits;
      });
      to_bytes(rounded, bytes + (first + span) * wire::kBlock);
    });
    for (uint32_t i = 0; i < kWords; ++i)
      reinterpret_cast<Word*>(steps + first)[i] = halves(-(sums[i] << 3), chosen.steps[first / kWordLanes + i]);
  }
}

void add(Row& sum, Row term) {
  const int32_t exponent = max(sum.exponent + sum.bits(), term.exponent + term.bits()) - (kFullBits - 1);
  const Shift first(sum.exponent - exponent);
  const Shift second(term.exponent - exponent);
  transform(sum.words, term.words, sum.words, sum.size, [&](Word a, Word b) { return first(a) + second(b); });
  sum.exponent = exponent;
}

// Some Words of a token's row.
template <uint32_t kActivation>
[[gnu::noinline]] void gate(const SwiGlu& command, const Memory& memory, uint32_t token, uint32_t begin, uint32_t end) {
  const uint32_t blocks = command.codes.blocks;
  const Row gates = Row::at(memory, command.input, token, blocks, command.first_gate);
  const Row values = command.values.blocks != 0
                         ? Row::at(memory, command.values, token, blocks)
                         : Row::at(memory, command.input, token, blocks, command.input.blocks / 2);
  const Activation<kActivation> activation(gates);
  const Activation<SwiGlu::kIdentity> full(values);

  int32_t* const start = command.gated.at(memory, token);
  if (begin == 0) *start = activation.exponent() + full.exponent() + 31;
  transform(gates.words + begin, values.words + begin, reinterpret_cast<Word*>(start + kLanes) + begin, end - begin,
            [&](Word gate, Word value) { return times(activation(gate), full(value)); });
}

void gate(const SwiGlu& command, const Memory& memory, uint32_t token, uint32_t begin, uint32_t end) {
  if (command.activation == SwiGlu::kSilu) return gate<SwiGlu::kSilu>(command, memory, token, begin, end);
  if (command.activation == SwiGlu::kGeluTanh) return gate<SwiGlu::kGeluTanh>(command, memory, token, begin, end);
  if (command.activation == SwiGlu::kSigmoid) return gate<SwiGlu::kSigmoid>(command, memory, token, begin, end);
  gate<SwiGlu::kIdentity>(command, memory, token, begin, end);
}

template <uint32_t kFormat>
void embed(const wire::Embed& command, const Memory& memory, uint32_t token) {
  const Matrix& matrix = command.matrix;
  const uint32_t id = min(memory.at<uint32_t>(command.tokens)[token], matrix.tiles * Matrix::kTile - 1);
  const uint32_t half = id / kLanes % 2;
  const auto own_half = [&](const int32_t* pair) { return static_cast<int16_t>(*pair >> 16 * half); };
  const bool in_strands = command.in_strands != 0;
  const uint32_t pitch = in_strands ? Strands::kLanesInEach : kLanes;  // words from one of a lane's to the next
  const uint8_t* const start = in_strands
                                   ? memory.at(matrix.start) + Strands::strand_of(id) * Strands{matrix}.strand_bytes()
                                   : matrix.tile(memory, id / Matrix::kTile);
  const auto* lane = reinterpret_cast<const int32_t*>(start) + (id & (pitch - 1));
  const int32_t multiplier = own_half(lane);

  // The multiplier's leading zeros go into the exponent, to leave the row its bits.
  const int32_t up = 15 - bit_width(multiplier & INT16_MAX);
  Word* words = Row::at(memory, command.output, token, 0).words;
  for (uint32_t block = 0; block < matrix.blocks; ++block, words += kWords) {
    alignas(kVectorBytes) int32_t stored[kLanes] = {};
    for (uint32_t step = 0; step < Matrix::kSteps; ++step)
      stored[step] = unpacked<kFormat>(lane + pitch, step, half, pitch);
    auto* const bytes = reinterpret_cast<uint8_t*>(stored);
    if constexpr (kFormat == Matrix::kNonlinear4) look_up_levels(bytes, wire::kBlock);
    from_bytes(bytes, words);
    lane += Matrix::block_vectors(kFormat) * pitch;
    const int32_t scale = own_half(lane) >> (Matrix::has_zero_points(kFormat) ? 1 : 0);
    const int32_t zero_point = Matrix::has_zero_points(kFormat) ? 2 * (own_half(lane) & Matrix::kZeroPointMask) : 128;
    for (uint32_t i = 0; i < kWords; ++i) {
      const Word weight = (words[i] - word(zero_point)) << (kFormat == Matrix::kSymmetric8 ? 23 : 19);
      words[i] = times(weight, word(scale * (multiplier << up)));
    }
  }
  *command.output.at(memory, token) = matrix.exponent + 8 - up;
}

}  // namespace

void run(const wire::Embed& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(memory.step.tokens);
  for (uint32_t token = begin; token < end; ++token)
    command.matrix.visit([&]<uint32_t kFormat> { embed<kFormat>(command, memory, token); });
}

void run(const wire::Residual& command, const Memory& memory, Share share) {
  const uint32_t blocks = command.codes.blocks;
  const uint32_t rows = memory.step.rows(command.for_logits);
  const auto [begin, end] = share.of(rows);
  for (uint32_t index = begin; index < end; ++index) {
    const uint32_t token = memory.step.tokens - rows + index;
    Row stream = Row::at(memory, command.stream, token, blocks);
    Word* const result = Row::at(memory, command.normalised, index, blocks).words;
    if (command.adds != 0) {
      const Row term = Row::at(memory, command.term, token, blocks);
      add(stream, command.normalises_term != 0 ? normalised(memory, command.term_norm, term, result) : term);
    }
    *command.stream.at(memory, token) = stream.exponent;
    const Row row = normalised(memory, command.norm, stream, result);
    *command.normalised.at(memory, index) = row.exponent;  // for `compare` and a coarse head
    quantise(memory, row, command.codes, index);
  }
}

void run(const wire::JoinHeads& given, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(memory.step.tokens);
  if (begin == end) return;
  const wire::JoinHeads command = given;  // or every store would have it read again
  const uint32_t size = command.codes.blocks / command.parts * kWords;
  const uint32_t pitch = command.input.pitch() / sizeof(int32_t);
  for (uint32_t token = begin; token < end; ++token) {
    const int32_t* part = command.input.at(memory, token * command.parts);
    Row joined = Row::at(memory, command.joined, token, command.codes.blocks);
    joined.exponent = INT32_MIN;
    for (uint32_t i = 0; i < command.parts; ++i) joined.exponent = max(joined.exponent, part[i * pitch]);
    Word* next = joined.words;
    for (uint32_t left = command.parts; left > 0; --left, part += pitch) {
      const Shift shift(*part - joined.exponent);
      for (uint32_t i = 0; i < size; ++i) *next++ = shift(reinterpret_cast<const Word*>(part + kLanes)[i]);
    }
    *command.joined.at(memory, token) = joined.exponent;
    if (command.only_joins == 0) quantise(memory, joined, command.codes, token);
  }
}

void run(const wire::SwiGlu& command, const Memory& memory, Share share) {
  const uint32_t blocks = command.codes.blocks;
  if (command.work == command.kMultiply) {
    return for_each_part(share, memory.step.tokens, blocks, [&](uint32_t token, uint32_t begin, uint32_t end) {
      gate(command, memory, token, begin / sizeof(Word), end / sizeof(Word));
    });
  }
  const auto [begin, end] = share.of(memory.step.tokens);
  for (uint32_t token = begin; token < end; ++token) {
    if (command.work != command.kQuantise) gate(command, memory, token, 0, blocks * kWords);
    quantise(memory, Row::at(memory, command.gated, token, blocks), command.codes, token);
  }
}

}  // namespace hexane::kernels
