// The emulator is slow, so a large node is checked on a part of its tensors.
#include <set>

#include "compiler/engines/qnn/checks/checks.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "runtime/base/element_types.h"

namespace hexane::qnn {
namespace {

struct TiedAxis {
  ValueId value;
  size_t axis;
  int64_t stride = 1;
};
// Axes of a node's values that can only be shortened together: each by its stride, for every element off the first.
using Dimension = std::vector<TiedAxis>;

class DimensionFinder {
 public:
  DimensionFinder(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), in_(node.inputs.at(0)), out_(node.outputs[0]) {}

  std::vector<Dimension> find() && {
    add_dimensions();
    return std::move(found_);
  }

 private:
  const Shape& shape(ValueId id) const { return graph_.values[id].shape; }
  size_t rank() const { return shape(out_).size(); }

  // Axes `begin` to `end` of the output, with those of the operands that broadcast to them.
  void add_aligned(size_t begin, size_t end, const std::vector<ValueId>& operands) {
    for (size_t axis = begin; axis < end; ++axis) {
      Dimension& dimension = found_.emplace_back(Dimension{{out_, axis}});
      for (const ValueId id : std::set(operands.begin(), operands.end())) {
        const size_t own = axis + shape(id).size() - rank();
        if (own < shape(id).size() && shape(id)[own] == shape(out_)[axis]) dimension.push_back({id, own});
      }
    }
  }

  void add_window(const Window& window) {
    add_aligned(0, 1, {in_});
    for (size_t axis = 2; axis < rank(); ++axis)
      found_.push_back({{out_, axis}, {in_, axis, window.axes[axis - 2].stride}});
  }

  // The axes that are as long in all the outputs as in all the data.
  void add_untouched(std::vector<ValueId> data) {
    data.insert(data.end(), node_.outputs.begin() + 1, node_.outputs.end());
    for (size_t axis = 0; axis < rank(); ++axis) {
      const auto agrees = [&](ValueId id) {
        return shape(id).size() == rank() && shape(id)[axis] == shape(out_)[axis];
      };
      if (std::ranges::all_of(data, agrees)) add_aligned(axis, axis + 1, data);
    }
  }

  void add_dimensions() {
    const Op op = node_.op;
    const Attributes& attributes = node_.attributes;
    if (node_.is(Trait::kPointwise)) return add_aligned(0, rank(), node_.inputs);
    if (!node_.window.axes.empty()) return add_window(node_.window);
    if (node_.is(Trait::kPool)) return add_aligned(0, 2, {in_});
    if (op == Op::kLinear) return add_aligned(0, attributes.integer("transA", 0) != 0 ? 0 : rank() - 1, {in_});
    if (op == Op::kConcat) return add_untouched(node_.inputs);
    if (op == Op::kSplit || op == Op::kSlice || node_.is(Trait::kReduction)) return add_untouched({in_});
    if (node_.outputs.size() > 1 || shape(in_).size() != rank()) return;
    if (op == Op::kMatMul) return find_in_product();
    if (op == Op::kTranspose) return find_in_transpose(attributes.integers("perm"));
    if (op == Op::kResize) return find_in_resize();
    if (op == Op::kPad) return add_untouched({in_});
    for (size_t axis = 2; axis < rank(); ++axis) {
      if (op == Op::kDepthToSpace) found_.push_back({{in_, axis}, {out_, axis, attributes.integer("blocksize", 1)}});
      if (op == Op::kSpaceToDepth) found_.push_back({{out_, axis}, {in_, axis, attributes.integer("blocksize", 1)}});
    }
    if (op == Op::kConvTranspose && attributes.integers("output_shape").empty()) {
      const Shape strides = attributes.integers("strides");
      for (size_t axis = 2; axis < rank(); ++axis)
        found_.push_back({{in_, axis}, {out_, axis, strides.empty() ? 1 : strides.at(axis - 2)}});
    }
    if (node_.is(Trait::kSoftmax)) {
      add_aligned(0, softmax_axis(graph_, node_), {in_});
      add_aligned(softmax_axis(graph_, node_) + 1, rank(), {in_});
    }
    if (node_.is(Trait::kRowNorm))
      add_aligned(0, index_within(attributes.integer("axis", -1), rank()).value(), node_.inputs);
  }

  void find_in_product() {
    if (rank() < 2 || shape(node_.inputs[1]).size() < 2 || node_.inputs[1] == in_) return;
    add_aligned(0, rank() - 2, node_.inputs);
    add_aligned(rank() - 2, rank() - 1, {in_});
    add_aligned(rank() - 1, rank(), {node_.inputs[1]});
  }

  void find_in_transpose(const Shape& order) {
    for (size_t axis = 0; axis < order.size(); ++axis)
      found_.push_back({{out_, axis}, {in_, static_cast<size_t>(order[axis])}});
  }

  void find_in_resize() {
    const Attributes& attributes = node_.attributes;
    if (!attributes.integers("axes").empty() || attributes.text("keep_aspect_ratio_policy", "stretch") != "stretch")
      return;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const int64_t from = shape(in_)[axis];
      if (from > 0 && shape(out_)[axis] >= from && shape(out_)[axis] % from == 0)
        found_.push_back({{in_, axis}, {out_, axis, shape(out_)[axis] / from}});
    }
  }

  const Graph& graph_;
  const Node& node_;
  ValueId in_;
  ValueId out_;
  std::vector<Dimension> found_;
};

// Halves the longest dimension that can be halved. A few elements stay, so that not all are at an edge.
bool halve_longest(Graph& graph, const std::vector<Dimension>& dimensions) {
  constexpr int64_t kShortest = 4;
  const auto size = [&](const TiedAxis& tied) -> int64_t& { return graph.values[tied.value].shape[tied.axis]; };
  const auto spare = [&](const Dimension& dimension) {
    int64_t count = std::min(size(dimension[0]) / 2, size(dimension[0]) - kShortest);
    for (const TiedAxis& tied : dimension) count = std::min(count, (size(tied) - 1) / tied.stride);
    return count;
  };
  const auto longest = std::ranges::max_element(dimensions, {}, spare);
  if (longest == dimensions.end() || spare(*longest) <= 0) return false;
  for (const int64_t count = spare(*longest); const TiedAxis& tied : *longest) size(tied) -= count * tied.stride;
  return true;
}

// QNN has other kernels for a constant that is all one number, so cropping must not make it so.
Tensor cropped_constant(const Tensor& constant, const Shape& shape) {
  Tensor part = cropped(TensorView(constant), shape);
  with_type(part.type(), [&]<typename T>(T) {
    const std::span<T> kept = part.values<T>();
    const std::span<const T> all = constant.values<T>();
    const auto differs = [&](T x) { return x != kept.front(); };
    const auto other = std::ranges::find_if(all, differs);
    if (other != all.end() && std::ranges::none_of(kept, differs)) kept.back() = *other;
  });
  return part;
}

}  // namespace

double emulation_cost(const Graph& graph, const Node& node) {
  constexpr double kPerElement = 100;
  double elements = 0;
  for (const ValueId id : values_of(node)) {
    if (!graph.values[id].constant) elements += static_cast<double>(element_count(graph.values[id].shape));
  }
  const double slowness = node.quantised ? 1 : 4;
  return slowness * (static_cast<double>(graph.macs(node)) + kPerElement * elements);
}

Node cropped(Graph& graph, const Node& node, double most) {
  Node copy = node;
  std::map<ValueId, ValueId> own;
  for (auto* ids : {&copy.inputs, &copy.outputs}) {
    for (ValueId& id : *ids) {
      if (!own.contains(id)) own[id] = add_copy(graph, id);
      id = own[id];
    }
  }
  if (copy.inputs.empty() || emulation_cost(graph, copy) <= most) return copy;

  const std::vector<Dimension> dimensions = DimensionFinder(graph, copy).find();
  while (halve_longest(graph, dimensions) && emulation_cost(graph, copy) > most) continue;
  if (copy.op == Op::kResize && copy.input(3) && !dimensions.empty()) {
    const Shape& sizes = graph.values[copy.outputs[0]].shape;
    Value& operand = graph.values[*copy.input(3)];
    operand.constant = std::make_shared<Tensor>(make_tensor(DataType::kInt64, operand.shape, sizes));
  }
  for (const ValueId id : copy.inputs) {
    Value& value = graph.values[id];
    if (value.constant && value.constant->shape() != value.shape)
      value.constant = std::make_shared<Tensor>(cropped_constant(*value.constant, value.shape));
  }
  return copy;
}

Tensor cropped(const TensorView& tensor, const Shape& shape) {
  if (tensor.shape == shape) return tensor.copy();
  Strided middle{0, strides_of(tensor.shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    middle.offset += (tensor.shape[axis] - shape[axis]) / 2 * middle.strides[axis];
  return gather(tensor.copy(), shape, middle);
}

}  // namespace hexane::qnn
