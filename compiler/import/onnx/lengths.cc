#include "compiler/import/onnx/lengths.h"

#include "compiler/import/onnx/tensors.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// Appends nodes to a graph. It uses only what opset 9 has, which is where NonZero starts.
class NodeWriter {
 public:
  NodeWriter(onnx::GraphProto& graph, Names& names) : graph_(graph), names_(names) {}

  std::string operator()(const std::string& type, const Strings& inputs, const Attributes& attributes = {}) {
    return (*graph_.add_node() = make_node(type, inputs, names_.unique("length/" + type), attributes)).output(0);
  }

  std::string integers(const Shape& values, bool is_scalar = false) {
    std::string name = (*this)("Constant", {});
    write_tensor("", make_tensor(DataType::kInt64, is_scalar ? Shape() : Shape{std::ssize(values)}, values),
                 *add_attribute(last(), "value", onnx::AttributeProto::TENSOR).mutable_t());
    return name;
  }

  std::string zeros(const std::string& shape, DataType type) {
    return (*this)("Cast", {(*this)("ConstantOfShape", {shape})}, {{"to", static_cast<int64_t>(type)}});
  }
  std::string all_true(const std::string& like) {
    return (*this)("Not", {zeros((*this)("Shape", {like}), DataType::kBool)});
  }
  std::string size_of(const std::string& value, int64_t axis) {
    return (*this)("Gather", {(*this)("Shape", {value}), integers({axis})});
  }
  std::string least(const std::string& a, const std::string& b) {
    return (*this)("Where", {(*this)("Less", {a, b}), a, b});
  }

  // Of the last node.
  void name_output(const std::string& name) { last().set_output(0, name); }

 private:
  onnx::NodeProto& last() { return *graph_.mutable_node()->rbegin(); }

  onnx::GraphProto& graph_;
  Names& names_;
};

onnx::GraphProto as_graph(const NodeProtos& nodes) {
  onnx::GraphProto graph;
  for (const onnx::NodeProto* node : nodes) *graph.add_node() = *node;
  return graph;
}

void pick_all(onnx::GraphProto& graph, int64_t most, int opset, Names& names) {
  constexpr int kOpsetOfSliceInputs = 10;
  NodeWriter write(graph, names);
  const auto first_of = [&](const std::string& value, int64_t axis) {
    if (opset < kOpsetOfSliceInputs)
      return write("Slice", {value}, {{"starts", Shape{0}}, {"ends", Shape{most}}, {"axes", Shape{axis}}});
    return write("Slice", {value, write.integers({0}), write.integers({most}), write.integers({axis})});
  };
  for (onnx::NodeProto& node : std::exchange(*graph.mutable_node(), {})) {
    if (type_of(node) == "NonZero") {
      first_of(write("NonZero", {write.all_true(node.input(0))}), 1);
      write.name_output(node.output(0));
    } else if (type_of(node) == "NonMaxSuppression") {
      const std::string& scores = node.input(1);
      const std::string limit =
          input_at(node, 2).empty() ? write.integers({0}) : write("Reshape", {node.input(2), write.integers({1})});
      const std::string lists = write("Mul", {write.size_of(scores, 0), write.size_of(scores, 1)});
      const std::string rows = write("Mul", {lists, write.least(write.size_of(scores, 2), limit)});
      const Strings shape{write.least(rows, write.integers({most})), write.integers({3})};
      write.zeros(write("Concat", shape, {{"axis", int64_t{0}}}), DataType::kInt64);
      write.name_output(node.output(0));
    } else {
      if (type_of(node) == "Compress") node.set_input(1, first_of(write.all_true(node.input(1)), 0));
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) pick_all(*attribute.mutable_g(), most, opset, names);
      }
      *graph.add_node() = std::move(node);
    }
  }
}

}  // namespace

std::vector<onnx::NodeProto> picking_all(const NodeProtos& nodes, int64_t most, int opset, Names& names) {
  onnx::GraphProto graph = as_graph(nodes);
  pick_all(graph, most, opset, names);
  return {graph.node().begin(), graph.node().end()};
}

std::optional<size_t> varying_axis(std::vector<TensorSpec>& trials, const Shape& declared) {
  if (trials.empty() || trials.front().shape.empty()) return std::nullopt;
  const Shape first = trials.front().shape;
  std::erase_if(trials, [&](const TensorSpec& trial) { return trial.shape.size() != first.size(); });
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < first.size(); ++axis) {
    if (std::ranges::any_of(trials, [&](const TensorSpec& trial) { return trial.shape[axis] != first[axis]; }))
      axes.push_back(axis);
  }
  if (!axes.empty()) return axes.size() == 1 ? std::optional(axes.front()) : std::nullopt;
  const bool says = declared.size() == first.size() && std::ranges::count(declared, -1) == 1;
  return says ? std::ranges::find(declared, -1) - declared.begin() : 0;
}

std::vector<onnx::NodeProto> with_padding(const NodeProtos& nodes, std::span<const Padding> paddings, Names& names) {
  onnx::GraphProto graph = as_graph(nodes);
  NodeWriter write(graph, names);
  for (const auto& [padded, axis, length] : paddings) {
    const std::string found = names.unique(padded.name + "/found");
    for (onnx::NodeProto& node : *graph.mutable_node())
      for_each_name(node, [&](std::string& name) { name = name == padded.name ? found : name; });
    const auto along = static_cast<int64_t>(axis);
    write("Gather", {write("Shape", {found}), write.integers({along}, true)});
    write.name_output(length);

    Shape is_axis(padded.shape.size());
    is_axis[axis] = 1;
    const std::string taken =
        write("Mul", {write.least(length, write.integers({padded.shape[axis]})), write.integers(is_axis)});
    write("Concat", {found, write.zeros(write("Sub", {write.integers(padded.shape), taken}), padded.type)},
          {{"axis", along}});
    write.name_output(padded.name);
  }
  return {graph.node().begin(), graph.node().end()};
}

}  // namespace hexane
