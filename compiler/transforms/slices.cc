// Takes a slice of a Concat from the part that it lies in. A detector joins its boxes and scores only for a suppression
// to cut them apart again, and between the two no encoding could hold both.
#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

struct Cut {
  size_t axis;
  int64_t start;
  int64_t length;
};

// The axis of `from` that a reshape to `to` keeps as this one, if it does.
std::optional<size_t> kept_axis(const Shape& from, const Shape& to, size_t axis) {
  const auto count_before = [](const Shape& shape, size_t end) {
    return element_count({shape.begin(), shape.begin() + static_cast<ptrdiff_t>(end)});
  };
  for (size_t own = 0; own < from.size(); ++own) {
    if (from[own] == to[axis] && count_before(from, own) == count_before(to, axis)) return own;
  }
  return std::nullopt;
}

// Builds a cut. It runs after the search, since building invalidates the nodes.
using Rebuild = std::function<ValueId(Builder&)>;

// Null unless the cut lies in one part of a Concat, from which only transposes and reshapes lead to the value.
Rebuild from_part(const Rewriter& rewriter, ValueId id, Cut cut) {
  const Graph& graph = rewriter.graph();
  const Node* node = rewriter.producer(id);
  if (node == nullptr || node->relu || graph.values[id].qdq || graph.values[id].bytes() == 0) return {};
  Shape shape = graph.values[id].shape;
  if (node->op == Op::kConcat && index_within(node->attributes.integer("axis", 0), shape.size()) == cut.axis) {
    for (const ValueId part : node->inputs) {
      const int64_t size = graph.values[part].shape[cut.axis];
      if (cut.start >= 0 && cut.start + cut.length <= size && !graph.values[part].constant)
        return [=](Builder& build) { return build.slice(part, cut.axis, cut.start, cut.length); };
      cut.start -= size;
    }
    return {};
  }
  if (node->op == Op::kTranspose) {
    const Shape order = node->attributes.integers("perm");
    if (order.empty()) return {};
    const Rebuild before =
        from_part(rewriter, node->inputs[0], {*index_within(order[cut.axis], order.size()), cut.start, cut.length});
    return before ? [=](Builder& build) { return build.transpose(before(build), order); } : Rebuild();
  }
  // Exporters drop a batch of one by gathering its only element.
  const bool keeps_all = node->op == Op::kGather && element_count(graph.values[node->inputs[1]].shape) == 1 &&
                         graph.values[node->inputs[1]].constant &&
                         element_count(graph.values[node->inputs[0]].shape) == element_count(shape);
  if (node->op != Op::kReshape && !keeps_all) return {};
  const std::optional<size_t> axis = kept_axis(graph.values[node->inputs[0]].shape, shape, cut.axis);
  const Rebuild before = axis ? from_part(rewriter, node->inputs[0], {*axis, cut.start, cut.length}) : Rebuild();
  shape[cut.axis] = cut.length;
  return before ? [=](Builder& build) { return build.reshape(before(build), shape); } : Rebuild();
}

// None unless the Slice shortens just one axis, with steps of 1.
std::optional<Cut> cut_of_slice(const Graph& graph, const Node& node) {
  const Shape& whole = graph.values[node.inputs[0]].shape;
  const Shape& part = graph.values[node.outputs[0]].shape;
  const std::optional<Shape> starts = integers_at(graph, node, 1);
  const std::optional<Shape> axes = integers_at(graph, node, 3, axes_between(0, starts ? starts->size() : 0));
  const std::optional<Shape> steps = integers_at(graph, node, 4);
  if (!starts || !axes || !steps || std::ranges::count(*steps, 1) < std::ssize(*steps)) return std::nullopt;
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes->size(); ++i) {
    const size_t axis = *index_within((*axes)[i], whole.size());
    const int64_t start = (*starts)[i] < 0 ? std::max<int64_t>((*starts)[i] + whole[axis], 0) : (*starts)[i];
    if (part[axis] < whole[axis]) cuts.push_back({axis, start, part[axis]});
  }
  return cuts.size() == 1 ? std::optional(cuts.front()) : std::nullopt;
}

// One for each output that is used. None unless the sizes are given.
std::vector<Cut> cuts_of_split(const Graph& graph, const Node& node) {
  const size_t axis = *index_within(node.attributes.integer("axis", 0), graph.values[node.inputs[0]].shape.size());
  std::vector<Cut> cuts;
  int64_t start = 0;
  for (size_t position = 0; const int64_t size : integers_at(graph, node, 1).value_or(Shape())) {
    if (node.output(position++)) cuts.push_back({axis, start, size});
    start += size;
  }
  return cuts;
}

Replacement slice_of_concat(const Node& node, Rewriter& rewriter, Builder& build) {
  if (!node.is_any({Op::kSlice, Op::kSplit}) || node.stays_float()) return {};
  const Graph& graph = rewriter.graph();
  std::vector<Cut> cuts = node.op == Op::kSplit ? cuts_of_split(graph, node) : std::vector<Cut>();
  if (const std::optional<Cut> cut = node.op == Op::kSlice ? cut_of_slice(graph, node) : std::nullopt) cuts = {*cut};
  const std::vector rebuilds = map_to_vector(
      cuts, [&](Cut cut) { return cut.length > 0 ? from_part(rewriter, node.inputs[0], cut) : Rebuild(); });
  if (std::ranges::any_of(rebuilds, std::logical_not())) return {};
  return map_to_vector(rebuilds, [&](const Rebuild& rebuild) { return rebuild(build); });
}

}  // namespace

void forward_slices(Graph& graph) { Rewriter::sweep(graph, {slice_of_concat}); }

}  // namespace hexane
