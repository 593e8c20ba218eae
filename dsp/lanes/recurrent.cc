// LSTM and GRU. Gates and states have 32 bits; only the hidden state that the next step multiplies is rounded to 16.
#include "dsp/kernels.h"
#include "dsp/lanes/integers.h"

#ifdef __HVX__
#include "dsp/hvx/gates.h"
#else
#include "dsp/twin/gates.h"
#endif

namespace hexane::kernels {
namespace {

using wire::GateTile;
using wire::Recurrence;

constexpr uint32_t kWordsInVector = kVectorBytes / sizeof(Word);
constexpr int32_t kFlatBeyond = 20;  // the sigmoid is within 2^-28 of its ends from here on

// The sigmoid of a pre-activation, in Q31.
[[gnu::always_inline]] inline Word logistic(Word x) {
  constexpr auto kHalfLog2E = static_cast<int32_t>(0.7213475204444817 * 0x1p31);
  const Word distance = smaller(larger(x, -x), word(kFlatBeyond << GateTile::kGateBits));
  const Word power = halved<times>(times(distance << (25 - GateTile::kGateBits), word(kHalfLog2E)));
  const Word upper = smaller(reciprocal((power + word(1 << 28)) << 2), word((1 << 30) - 1)) << 1;
  return upper ^ (negative_mask(x) & word(INT32_MAX));
}

// In Q30.
[[gnu::always_inline]] inline Word hyperbolic_tangent(Word x) {
  return logistic(within_reach(x, word(kFlatBeyond << GateTile::kGateBits)) << 1) - word(1 << 30);
}

// A tile's pre-activations for one row. They are limited, so that two can be added.
template <uint32_t kVectors>
[[gnu::always_inline]] inline void preactivations(const uint8_t* tile, uint32_t depth, const wire::Operand& input,
                                                  const uint8_t* row, wire::Factor factor, Word* gates) {
  constexpr int32_t kDropped = GateTile::kDroppedBits;
  gate_sums<kVectors>(tile + kVectors * sizeof(GateTile::Header), row, row + input.high, depth, gates);
  const Scaler scale(factor);
  const Word zero_point = word(input.zero_point * (input.high != 0 ? 1 : 257));
  for (uint32_t i = 0; i < kVectors * kWordsInVector; ++i) {
    const auto& header = reinterpret_cast<const GateTile::Header*>(tile)[i / kWordsInVector];
    const Word total = reinterpret_cast<const Word*>(header.totals)[i % kWordsInVector];
    const Word at_zero =
        (total >> kDropped) * zero_point + ((total & word((1 << kDropped) - 1)) * zero_point >> kDropped);
    gates[i] = within_reach(scale(gates[i] - at_zero), word(1 << 29)) +
               reinterpret_cast<const Word*>(header.biases)[i % kWordsInVector];
  }
}

// Updates the state, and returns what the output gets. Both parts of the gates are a vector apart.
template <uint32_t kCell>
[[gnu::always_inline]] inline Word advanced(const Word* given, const Word* own, int32_t bits, Quad& state) {
  const auto sum = [&](uint32_t gate) { return given[gate * kWordsInVector] + own[gate * kWordsInVector]; };
  const auto to_state = [&](Word value) { return (value + word(1 << (29 - bits))) >> (30 - bits); };
  Word& held = state.channel[0];
  Word& update = state.channel[1];
  if constexpr (kCell == Recurrence::kLstm) {
    held = times(held, logistic(sum(2))) + to_state(times(hyperbolic_tangent(sum(3)), logistic(sum(0))));
    const Word cell = shifted(within_reach(held, word(kFlatBeyond << bits)), GateTile::kGateBits - bits);
    return times(hyperbolic_tangent(cell), logistic(sum(1)));
  } else if constexpr (kCell == Recurrence::kGruReset) {
    update = logistic(sum(0));
    return times(held, logistic(sum(1)));
  } else {
    Word recurrent = own[0];
    if constexpr (kCell == Recurrence::kGru) {
      update = logistic(sum(0));
      recurrent = times(own[2 * kWordsInVector], logistic(sum(1)));
    }
    const Word candidate = to_state(hyperbolic_tangent(given[2 * kWordsInVector] + recurrent));
    return held = candidate + times(held - candidate, update);
  }
}

template <uint32_t kCell>
void take_steps(const Recurrence& command, const Memory& memory, Share share) {
  const GateTile tile = command.tile();
  const bool by_blocks = command.steps == 1 && command.blocks() >= command.batch;
  const wire::Range blocks = by_blocks ? share.of(command.blocks()) : wire::Range{0, command.blocks()};
  const wire::Range sequences = by_blocks ? wire::Range{0, command.batch} : share.of(command.batch);
  const Scaler scale(command.output_factor);
  const wire::Operand* input = &command.input;
  for (uint32_t step = 0, first_input = 0; step < command.steps && sequences.begin < sequences.end; ++step) {
    const uint32_t first_row = (command.reverses != 0 ? command.steps - 1 - step : step) * command.batch;
    for (uint32_t block = blocks.begin; block < blocks.end; ++block) {
      const uint8_t* const weights = memory.at(command.filters) + block * tile.bytes();
      if (step == 0 && command.filters.buffer != wire::kVtcm) prefetch_tile(weights, tile);
      for (uint32_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
        Word own[kCell * kWordsInVector];
        preactivations<kCell>(weights, tile.depth, *input, input->line(memory, first_input + sequence), command.factor,
                              own);
        const uint32_t row = first_row + sequence;
        const Word* const given = memory.at<Word>(command.gates) +
                                  (row * command.gate_vectors + block * command.block_gates()) * kWordsInVector;
        for (uint32_t i = 0; i < kWordsInVector; ++i) {
          uint8_t* const held = command.state.line(memory, sequence) + block * kVectorBytes + i * sizeof(Word);
          Quad state = load_integers(command.state, held);
          const Word result = scale(advanced<kCell>(given + i, own + i, command.state_bits, state));
          store_integers(command.state, held, state);
          const Word stored = smaller(larger(result + word(command.output.zero_point), word(0)), word(UINT16_MAX));
          uint8_t* const output = command.output.line(memory, row) + block * kLanes + i;
          store_low_bytes(output, stored);
          store_low_bytes(output + command.output.high, stored >> 8);
        }
      }
    }
    input = &command.output;
    first_input = first_row;
  }
}

}  // namespace

// A tile stays in L2 for all the rows.
void run(const wire::GateGemm& command, const Memory& memory, Share share) {
  constexpr uint32_t kVectors = wire::GateGemm::kTileVectors;
  for_each_part(share, command.tiles, command.rows, [&](uint32_t tile, uint32_t begin, uint32_t end) {
    const uint8_t* const weights = memory.at(command.filters) + tile * command.tile().bytes();
    if (command.filters.buffer != wire::kVtcm) prefetch_tile(weights, command.tile());
    for (uint32_t row = begin / kVectorBytes; row < end / kVectorBytes; ++row) {
      preactivations<kVectors>(
          weights, command.depth, command.input, command.input.line(memory, row), command.factor,
          memory.at<Word>(command.output) + (row * command.tiles + tile) * kVectors * kWordsInVector);
    }
  });
}

void run(const Recurrence& command, const Memory& memory, Share share) {
  switch (command.cell) {
    case Recurrence::kGruUpdate:
      return take_steps<Recurrence::kGruUpdate>(command, memory, share);
    case Recurrence::kGruReset:
      return take_steps<Recurrence::kGruReset>(command, memory, share);
    case Recurrence::kGru:
      return take_steps<Recurrence::kGru>(command, memory, share);
    default:
      return take_steps<Recurrence::kLstm>(command, memory, share);
  }
}

}  // namespace hexane::kernels
