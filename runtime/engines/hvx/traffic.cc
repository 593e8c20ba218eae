#include "runtime/engines/hvx/traffic.h"

#include <algorithm>

namespace hexane::hvx {
namespace {

using wire::kVectorBytes;

struct Meter {
  wire::Step step;
  Traffic traffic = {};

  // A place and a size in bytes; or planes or an operand, and a size in vectors; or rows or codes, and how many.
  static uint64_t bytes(wire::Address address, uint64_t count) { return address.buffer != wire::kVtcm ? count : 0; }
  static uint64_t bytes(wire::Planes planes, uint64_t vectors) { return bytes(planes.start, vectors * kVectorBytes); }
  static uint64_t bytes(const wire::Operand& operand, uint64_t vectors) {
    return bytes(operand.start, operand.repeat == operand.kNone ? vectors * operand.digits() * kVectorBytes : 0);
  }
  static uint64_t bytes(wire::Rows rows, uint64_t count) { return bytes(rows.start, count * rows.pitch()); }
  static uint64_t bytes(wire::Codes codes, uint64_t count) { return bytes(codes.start, count * codes.pitch()); }

  void reads(const auto& place, uint64_t size) { traffic.read += bytes(place, size); }
  void writes(const auto& place, uint64_t size) { traffic.written += bytes(place, size); }
  void moves(const auto& command, uint64_t from, uint64_t to) {
    reads(command.input, from);
    writes(command.output, to);
  }

  void operator()(const wire::Patches& c) {
    const uint64_t output_rows = wire::ceil_div(uint64_t{c.vectors} * wire::kLanes, c.x.output);
    const uint64_t rows = std::min<uint64_t>(
        output_rows * std::min(c.y.stride, c.y.kernel) + (c.y.kernel - 1) * c.y.dilation, c.batch * c.y.input);
    moves(c, c.planes * wire::ceil_div(rows * c.x.input, wire::kLanes), c.planes * c.y.kernel * c.x.kernel * c.vectors);
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::Gemm> || std::is_same_v<Kind, wire::Product>
  void operator()(const Kind& c) {
    moves(c, c.groups * c.depth * c.vectors, c.groups * c.group_planes * c.vectors);
    reads(c.filters, c.groups * c.group_planes * c.filter_bytes());
  }
  void operator()(const wire::Gemv& c) {
    moves(c, c.depth, c.planes);
    reads(c.filters, c.blocks() * c.filter_bytes());
  }
  void operator()(const wire::Depthwise& c) {
    moves(c, c.planes * c.vectors(), c.planes * c.vectors());
    reads(c.filters, c.planes * sizeof(wire::Depthwise::Filter));
  }
  void operator()(const wire::Add& c) {
    for (const wire::Add::Term& term : c.terms) reads(term.start, c.vectors * kVectorBytes);
    writes(c.output, c.vectors * kVectorBytes);
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::Pool> || std::is_same_v<Kind, wire::WidePool>
  void operator()(const Kind& c) {
    moves(c, c.planes * c.taps * c.vectors, c.planes * c.vectors);
  }
  void operator()(const wire::GlobalPool& c) {
    moves(c, c.planes * wire::ceil_div(c.batch * c.pixels, wire::kLanes),
          c.planes * wire::ceil_div(c.batch, wire::kLanes));
  }
  void operator()(const wire::Copy& c) {
    moves(c, c.loops.steps() * (c.fills != 0 ? 1 : c.bytes), c.loops.steps() * c.bytes);
  }
  void operator()(const wire::Transpose& c) {
    moves(c, c.loops.steps() * c.rows * c.columns, c.loops.steps() * c.rows * c.columns);
  }
  void operator()(const wire::Zip& c) { moves(c, c.planes() * c.vectors, c.planes() * c.vectors); }
  void operator()(const wire::Lookup& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Table& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Blend& c) { moves(c, c.input_lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Pack& c) {
    moves(c, c.groups * c.outputs * wire::ceil_div(c.length, kVectorBytes),
          c.groups * c.group_planes() * c.filter_bytes());
  }
  void operator()(const wire::Arithmetic& c) {
    for (uint32_t i = 0; i < std::size(c.operands); ++i) {
      const uint32_t lines = c.operands[i].pitch != 0 ? c.lines : 1;
      if (c.weights[i] != 0) reads(c.operands[i], lines * c.vectors);
    }
    writes(c.output, c.lines * c.vectors);
  }
  template <typename Kind>
    requires std::is_same_v<decltype(Kind::groups), wire::Groups>
  void operator()(const Kind& c) {
    const uint64_t vectors = c.groups.count * c.groups.vectors;
    moves(c, vectors * c.groups.planes(), vectors * (std::is_same_v<Kind, wire::Reduce> ? 1 : c.groups.planes()));
  }

  // A row is a lane of its tile, and memory comes in whole vectors.
  void operator()(const wire::Embed& c) {
    reads(c.matrix.start, uint64_t{step.tokens} * c.matrix.tile_bytes() * 4 / c.matrix.bits);
    writes(c.output, step.tokens);
  }
  void operator()(const wire::Residual& c) {
    const uint32_t rows = step.rows(c.for_logits);
    reads(c.stream, rows);
    reads(c.term, c.adds != 0 ? rows : 0);
    reads(wire::Rows{c.norm.gains, c.codes.blocks}, std::min(rows, 1U));
    writes(c.stream, rows);
    writes(c.normalised, rows);
    writes(c.codes, rows);
  }
  void operator()(const wire::BlockProduct& c) {
    const uint32_t rows = step.rows(c.for_logits);
    moves(c, rows, rows);
    reads(c.matrix.start, rows > 0 ? c.matrix.tiles * c.matrix.tile_bytes() : 0);
  }
  static uint64_t cached(const wire::Heads& heads, uint64_t positions) {
    return positions * heads.keys * (heads.head_words() / heads.capacity) * sizeof(int32_t);
  }
  void operator()(const wire::Remember& c) { writes(c.heads.cache, cached(c.heads, step.tokens)); }
  void operator()(const wire::Attend& c) {
    reads(c.heads.input, step.tokens);
    reads(c.heads.cache, cached(c.heads, wire::ceil_div(step.position + step.tokens, wire::kLanes) * wire::kLanes));
    writes(c.output, step.tokens * c.heads.queries);
  }
  void operator()(const wire::Join& c) {
    reads(c.input, step.tokens * c.parts);
    writes(c.joined, step.tokens);
    writes(c.codes, step.tokens);
  }
  void operator()(const wire::Gate& c) {
    if (c.work != c.kQuantise) reads(c.input, step.tokens);
    if (c.work != c.kQuantise) writes(c.gated, step.tokens);
    if (c.work != c.kMultiply) writes(c.codes, step.tokens);
  }
};

}  // namespace

Traffic traffic_of(const wire::Command& command, wire::Step step) {
  Meter meter{step};
  command.visit([&](const auto& kind) { meter(kind); });
  return meter.traffic;
}

}  // namespace hexane::hvx
