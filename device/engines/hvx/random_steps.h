// As random_commands.h, for the commands of a language model.
#pragma once

#include <cstring>

#include "device/engines/hvx/random_commands.h"

namespace hexane::wire {

inline uint32_t any_step(Scene& scene, uint32_t most = 5) {
  const uint32_t tokens = draw(1, most);
  scene.step = {draw(0, 1) == 0 ? draw(0, 3) : draw(0, 100), tokens, draw(0, tokens), 0, draw(0, 1)};
  constexpr uint32_t kSlots = Slots::kCount;
  const uint32_t from = draw(0, kSlots - 1);
  scene.step.slots = {from, (from + draw(0, 2)) % kSlots, (from + draw(3, 4)) % kSlots, draw(0, tokens - 1)};
  return tokens;
}

inline uint32_t any_blocks() { return draw(0, 3) == 0 ? draw(30, 70) : draw(1, 9); }

// Rows of all sizes, some with outliers and some of zeros, whose numbers are within a few powers of two of 1.
inline Rows any_rows(Scene& scene, uint32_t count, uint32_t blocks) {
  const Rows rows{scene.read(count * Rows{{}, blocks}.pitch()), blocks};
  for (uint32_t row = 0; row < count; ++row) {
    int32_t* const words = &scene.at<int32_t>(rows.start, row * rows.pitch());
    const uint32_t shift = draw(0, 20);
    const bool is_zero = draw(0, 15) == 0;
    for (uint32_t i = 1; i < blocks * kLanes; ++i) words[kLanes + i] = is_zero ? 0 : words[kLanes + i] >> shift;
    if (is_zero || draw(0, 2) != 0) words[kLanes] = 0;
    words[0] = static_cast<int32_t>(shift + draw(0, 8)) - 34;
  }
  return rows;
}

inline Address new_bytes(Scene& scene, uint32_t bytes) { return scene.write(1, bytes / kVectorBytes, 0).start; }
inline Rows new_rows(Scene& scene, uint32_t count, uint32_t blocks) {
  return {new_bytes(scene, count * Rows{{}, blocks}.pitch()), blocks};
}
// Writable, and holding what `any_rows` would.
inline Rows filled_rows(Scene& scene, uint32_t count, uint32_t blocks) {
  const Rows source = any_rows(scene, count, blocks);
  const Rows rows = new_rows(scene, count, blocks);
  scene.start_of_output.resize(rows.start.offset + count * rows.pitch());
  std::memcpy(&scene.start_of_output[rows.start.offset], &scene.at<uint8_t>(source.start), count * rows.pitch());
  return rows;
}
inline Codes new_codes(Scene& scene, uint32_t count, uint32_t blocks) {
  return {new_bytes(scene, count * Codes{{}, blocks, 1}.pitch()), blocks, 1U << draw(0, 2)};
}

inline Matrix any_matrix(Scene& scene) {
  constexpr uint32_t kFormats[] = {Matrix::kSymmetric4, Matrix::kSymmetric8, Matrix::kAffine4,
                                   Matrix::kAffine5,    Matrix::kAffine6,    Matrix::kNonlinear4};
  Matrix matrix{{}, draw(1, 5), draw(0, 3) == 0 ? draw(9, 27) : draw(1, 8), kFormats[draw(0, 5)], -40};
  matrix.start = scene.read(matrix.tiles * matrix.tile_bytes());
  return matrix;
}

inline Real any_real(int32_t exponent) {
  return {draw(1U << 30, INT32_MAX - 1), exponent - 31 - static_cast<int32_t>(draw(0, 4))};
}
inline Norm any_norm(Scene& scene, uint32_t blocks) {
  return {any_rows(scene, 1, blocks).start, any_real(-5), any_real(-9)};
}

inline Embed any(Embed command, Scene& scene) {
  const uint32_t tokens = any_step(scene);
  command.matrix = any_matrix(scene);
  command.tokens = scene.read(tokens * sizeof(uint32_t));
  for (uint32_t i = 0; i < tokens; ++i)
    scene.at<uint32_t>(command.tokens, i * sizeof(uint32_t)) = draw(0, command.matrix.tiles * Matrix::kTile + 9);
  command.output = new_rows(scene, tokens, command.matrix.blocks);
  command.in_strands = draw(0, 1);
  if (command.in_strands != 0)
    command.matrix.start = scene.read(command.matrix.tiles * Strands{command.matrix}.tile_bytes());
  return command;
}

inline Residual any(Residual command, Scene& scene) {
  const uint32_t tokens = any_step(scene);
  const uint32_t blocks = any_blocks();
  command.stream = filled_rows(scene, tokens, blocks);
  command.term = any_rows(scene, tokens, blocks + draw(0, 1));
  command.adds = draw(0, 3);
  command.norm = any_norm(scene, blocks);
  command.normalised = new_rows(scene, tokens, blocks);
  command.codes = new_codes(scene, tokens, blocks);
  command.for_logits = draw(0, 1);
  command.normalises_term = draw(0, 1);
  command.term_norm = any_norm(scene, blocks);
  return command;
}

inline BlockGemm any(BlockGemm command, Scene& scene) {
  const uint32_t tokens = any_step(scene, draw(0, 5) == 0 ? 35 : 5);
  command.matrix = any_matrix(scene);
  Codes& input = command.input = {{}, command.matrix.blocks, 1U << draw(0, 2)};
  input.start = scene.read(tokens * input.pitch());
  for (uint32_t row = 0; row < tokens; ++row) {
    auto* const halves = &scene.at<int16_t>(input.start, row * input.pitch() + kVectorBytes);
    for (uint32_t block = 0; block < input.blocks; ++block)
      halves[2 * block + 1] = halves[2 * (block - block % input.group) + 1];
    scene.at<int32_t>(input.start, row * input.pitch()) = -static_cast<int32_t>(draw(15, 30));
  }
  command.first_tile = draw(0, 1) * draw(1, 2);
  command.output = new_rows(scene, tokens, 2 * (command.first_tile + command.matrix.tiles + draw(0, 1)));
  command.bias = any_rows(scene, 1, command.output.blocks).start;
  command.has_bias = draw(0, 1);
  command.for_logits = draw(0, 3) == 0;
  return command;
}

// Some have more queries than a batch, and some several chunks.
inline Heads any_heads(Scene& scene) {
  const uint32_t tokens = any_step(scene, draw(0, 9) == 0 ? 30 : 5);
  if (tokens <= 5 && draw(0, 3) == 0) scene.step.position = 256 * draw(1, 4) - draw(0, 4) + 40 * draw(0, 1);
  Heads heads{};
  heads.keys = draw(1, 2);
  heads.queries = heads.keys * draw(1, 3);
  heads.pairs = draw(1, Heads::kMaxPairs);
  heads.capacity = (ceil_div(scene.step.position + tokens, kLanes) + draw(0, 1)) * kLanes;
  heads.input = any_rows(scene, tokens, (heads.queries + 2 * heads.keys) * 2 * heads.pairs + draw(0, 1));
  heads.rope_table = scene.read(2 * heads.rope_table_bytes());
  heads.normalises = draw(0, 1);
  heads.norm = any_norm(scene, 2 * heads.pairs);
  return heads;
}

// Half have a window, in a ring with little or nothing to spare.
inline void any_cache(auto& command, Scene& scene) {
  command.heads = any_heads(scene);
  command.is_narrow = draw(0, 1);
  command.positions.has_long_rope = draw(0, 1);
  if (draw(0, 1) == 0) return;
  const uint32_t window = std::array{draw(1, 40), draw(100, 300), 257 - scene.step.tokens, 1025U}[draw(0, 3)];
  command.positions.window = window;
  const uint32_t chunk = command.span().chunk_size();
  command.positions.slots = ceil_div(window - 1 + scene.step.tokens, chunk) * chunk;
}

inline KvAppend any(KvAppend command, Scene& scene) {
  any_cache(command, scene);
  command.heads.cache = new_bytes(scene, command.heads.keys * command.layout().head_bytes(command.span().slots));
  return command;
}

// Positions that the step does not see keep their random scales, which must not show.
inline Attention any(Attention command, Scene& scene) {
  any_cache(command, scene);
  Heads& heads = command.heads;
  const KvLayout layout = command.layout();
  const KvSpan span = command.span();
  heads.cache = scene.read(heads.keys * layout.head_bytes(span.slots));
  const auto tame = [&](int32_t& scale, int32_t spread) {
    const int32_t exponent = (scale & spread) - 16;
    scale = layout.is_narrow ? (scale & 0x3fff0000) | 0x40000000 | ((exponent + 8) & 0xffff) : exponent;
  };
  for (uint32_t head = 0; head < heads.keys; ++head) {
    for (uint32_t i = span.first_seen(scene.step.position); i < scene.step.position + scene.step.tokens; ++i) {
      const size_t block = layout.head_bytes(head * span.slots + i % span.slots);
      int32_t* const scales = &scene.at<int32_t>(heads.cache, block) + i % kLanes;
      tame(scales[0], 3);
      tame(scales[kLanes], 7);
    }
  }
  if (draw(0, 1) == 0)
    command.partials = new_rows(scene, scene.step.tokens * heads.queries * span.most_chunks, 2 * heads.pairs);
  command.scale = any_real(draw(0, 9) == 0 ? 25 : 0);
  command.output = new_rows(scene, scene.step.tokens * heads.queries, 2 * heads.pairs);
  return command;
}

inline JoinHeads any(JoinHeads command, Scene& scene) {
  const uint32_t tokens = any_step(scene);
  const uint32_t blocks = draw(1, 4);
  command.parts = draw(1, 12);
  command.input = any_rows(scene, tokens * command.parts, blocks + draw(0, 1));
  command.joined = new_rows(scene, tokens, blocks * command.parts);
  command.codes = new_codes(scene, tokens, blocks * command.parts);
  command.only_joins = draw(0, 1);
  return command;
}

inline SwiGlu any(SwiGlu command, Scene& scene) {
  const uint32_t tokens = any_step(scene);
  const uint32_t blocks = any_blocks();
  command.input = any_rows(scene, tokens, 2 * blocks);
  command.activation = draw(SwiGlu::kSilu, SwiGlu::kIdentity);
  command.first_gate = draw(0, 1) * draw(0, blocks);
  if (draw(0, 1) == 0) command.values = any_rows(scene, tokens, blocks + draw(0, 1));
  command.work = draw(SwiGlu::kBoth, SwiGlu::kQuantise);
  command.gated =
      command.work == SwiGlu::kQuantise ? filled_rows(scene, tokens, blocks) : new_rows(scene, tokens, blocks);
  command.codes = new_codes(scene, tokens, blocks);
  return command;
}

inline ShortConv any(ShortConv command, Scene& scene) {
  const uint32_t tokens = any_step(scene, 12);
  command.parts = draw(1, 9);
  command.taps = draw(2, ShortConv::kMaxTaps);
  command.output = new_rows(scene, tokens * command.parts,
                            draw(0, 2) == 0 ? ShortConv::kUsualPartBlocks : draw(1, ShortConv::kMaxPartBlocks));
  command.first_factor = draw(0, 1) * (command.blocks() + draw(0, 2));
  command.input = any_rows(scene, tokens, command.first_factor + command.blocks());
  command.weights = any_rows(scene, 1, command.taps * command.blocks()).start;
  command.bias = any_rows(scene, 1, command.blocks()).start;
  command.has_bias = draw(0, 1);
  command.applies_silu = draw(0, 1);
  command.slots = filled_rows(scene, Slots::kCount * command.parts * (command.taps - 1), command.output.blocks).start;
  return command;
}

inline DeltaRule any(DeltaRule command, Scene& scene) {
  const uint32_t tokens = any_step(scene);
  const uint32_t blocks = draw(1, 5);
  command.key_heads = draw(1, 3);
  command.value_heads = command.key_heads * draw(1, 2);
  command.key_size = draw(1, std::min(blocks * kLanes, 40U));
  command.input = any_rows(scene, tokens * command.input_heads(), blocks);
  command.rates = any_rows(scene, tokens, 2 * draw(1, 2));
  command.decays = scene.read(command.value_heads * sizeof(DeltaRule::Decay));
  for (uint32_t head = 0; head < command.value_heads; ++head)
    scene.at<DeltaRule::Decay>(command.decays, head * sizeof(DeltaRule::Decay)).rate = any_real(0);
  command.epsilon = any_real(-20);
  command.scale = any_real(-3);
  command.output = new_rows(scene, tokens * command.value_heads, std::min(draw(1, 2 * blocks), blocks));
  command.norm = any_norm(scene, command.output.blocks);
  const Rows heads = filled_rows(scene, Slots::kCount * command.value_heads, command.key_size * command.output.blocks);
  for (uint32_t head = 0; head < Slots::kCount * command.value_heads; ++head) {
    const Real scaling[] = {any_real(-28), any_real(58)};
    std::memcpy(&scene.start_of_output[heads.start.offset + head * heads.pitch()], scaling, sizeof(scaling));
  }
  command.slots = heads.start;
  return command;
}

// Mostly a coarse one. Returns its rows of logits, or one if it has none.
inline uint32_t any_head_step(Scene& scene) {
  any_step(scene);
  scene.step.coarse = draw(0, 7) != 0;
  return std::max(scene.step.logits, 1U);
}

inline Rotate any(Rotate command, Scene& scene) {
  const uint32_t rows = any_head_step(scene);
  command.input = any_rows(scene, rows, any_blocks());
  command.gains = any_rows(scene, 1, command.input.blocks).start;
  command.rotated = new_rows(scene, rows, ceil_div(command.input.blocks, 2) * 2);
  command.codes.blocks = command.rotated.blocks;
  command.codes.start = new_bytes(scene, rows * command.codes.pitch());
  return command;
}

inline CoarseGemm any(CoarseGemm command, Scene& scene) {
  const uint32_t rows = any_head_step(scene);
  command.input.blocks = 2 * draw(1, 10);
  command.input.start = scene.read(rows * command.input.pitch());
  for (uint32_t row = 0; row < rows; ++row)
    scene.at<int32_t>(command.input.start, row * command.input.pitch()) = -static_cast<int32_t>(draw(0, 9));
  command.output = new_rows(scene, rows, draw(1, 24));
  command.weights = scene.read(command.output.blocks * command.tile_bytes());
  return command;
}

// Some rows have few different scores.
inline Shortlist any(Shortlist command, Scene& scene) {
  const uint32_t rows = any_head_step(scene);
  command.input = any_rows(scene, rows, any_blocks());
  for (uint32_t i = 0, shift = draw(0, 1) * draw(0, 30); i < command.input.blocks * kLanes; ++i)
    scene.at<int32_t>(command.input.start, (kLanes + i) * sizeof(int32_t)) >>= shift;
  command.candidates = {Strands::kInTile * draw(1, 2 * command.input.blocks)};
  command.output = new_rows(scene, rows, ceil_div((Strands::kOutputs + 1) * command.candidates.count, kLanes));
  return command;
}

inline HeadGemm any(HeadGemm command, Scene& scene) {
  const uint32_t rows = any_head_step(scene);
  scene.step.coarse = draw(0, 1);
  Matrix& matrix = command.matrix = {{}, draw(2, 12), draw(1, 9), Matrix::kSymmetric8, -40};
  const Strands strands{matrix};
  matrix.start = scene.read(matrix.tiles * strands.tile_bytes());
  command.input = {{}, matrix.blocks, 1};
  command.input.start = scene.read(rows * command.input.pitch());
  command.candidates = {Strands::kInTile * draw(1, matrix.tiles * 3 / 4)};
  command.output = filled_rows(scene, rows, 2 * matrix.tiles);
  for (uint32_t row = 0; row < rows; ++row) {
    auto* const words =
        reinterpret_cast<uint32_t*>(&scene.start_of_output[command.output.start.offset + row * command.output.pitch()]);
    std::generate_n(words + command.candidates.list_offset(), command.candidates.count,
                    [&] { return draw(0, strands.count() + 1); });
  }
  command.scratch = {{kVtcm, 0}, strands.tile_bytes() / kVectorBytes};
  scene.vtcm_bytes = kMaxThreads * command.scratch.pitch();
  return command;
}

}  // namespace hexane::wire
