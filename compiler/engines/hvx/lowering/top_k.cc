#include "compiler/engines/hvx/lowering/indexing.h"
#include "compiler/engines/hvx/lowering/integers.h"

namespace hexane::hvx {
namespace {

// Ranks each of so many parts of the axis. Their results follow one another.
Ranking ranked_parts(ProgramBuilder& builder, const View& view, size_t axis, uint32_t count, bool least,
                     uint32_t parts) {
  std::string roles(view.shape.size(), 'c');
  roles[axis] = 'p';
  const MatrixLayout layout = layout_of(view.shape, roles, false);
  const wire::Operand rows = builder.operand(builder.arrange(view, layout));
  Shape shape = view.shape;
  shape[axis] = int64_t{parts} * count;
  const Ranking result{builder.allocate(shape, layout_of(shape, roles, false), view.quant, /*in_ddr=*/true),
                       builder.allocate(shape, layout_of(shape, roles, false), kWordQuant, /*in_ddr=*/true)};
  builder.emit(wire::TopK{.input = rows,
                          .output = builder.operand(result.values),
                          .indices = integers_in(builder, result.indices),
                          .lines = layout.lines(),
                          .length = static_cast<uint32_t>(view.shape[axis]),
                          .parts = parts,
                          .part_vectors = layout.vectors() / parts,
                          .count = count,
                          .least = least});
  return result;
}

}  // namespace

// Where rows are too few for the threads, each is ranked in parts, and then the parts' winners are. Every part sorts
// `count` elements, so that pays only if they are a small share of it.
Ranking top_k(ProgramBuilder& builder, const View& view, size_t axis, int64_t count, bool least) {
  constexpr int64_t kShares = 4;
  constexpr int64_t kLeastPart = 1 << 15;
  constexpr int64_t kLeastPartForEach = 256;
  if (count > wire::TopK::kMaxCount) refuse("it picks {} values; the limit is {}", count, wire::TopK::kMaxCount);
  const int64_t length = view.shape[axis];
  const int64_t parts =
      std::min(kShares * length / size_of(view.shape), length / std::max(kLeastPart, kLeastPartForEach * count));
  if (parts < 2) return ranked_parts(builder, view, axis, count, least, 1);

  const Ranking of_parts = ranked_parts(builder, view, axis, count, least, parts);
  const Ranking of_all = ranked_parts(builder, of_parts.values, axis, count, least, 1);
  const IndexList winners{index_list(builder, of_all.indices, parts * count), count, true, true};
  return {of_all.values, gathered(builder, of_parts.indices, axis, winners)};
}

std::vector<View> lower_top_k(const LoweringContext& context) {
  context.require_float("ranks");
  const Ranking ranking = top_k(context.builder, context.input(0), context.axis(context.attributes.integer("axis", -1)),
                                context.integers(1).at(0), context.attributes.integer("largest", 1) == 0);
  return {ranking.values, ranking.indices};
}

}  // namespace hexane::hvx
