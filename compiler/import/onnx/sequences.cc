#include "compiler/import/onnx/sequences.h"

#include <numeric>
#include <utility>

namespace hexane {
namespace {

using Elements = std::vector<ValueId>;

std::optional<Elements> split(const Node& node, Builder& build) {
  const ValueId input = node.inputs[0];
  Shape shape = build.shape(input);
  const std::optional<size_t> axis = index_within(node.attributes.integer("axis", 0), shape.size());
  const std::optional<ValueId> given = node.input(1);
  std::optional<Shape> lengths = given ? integers_of(build.graph(), *given) : Shape{1};
  if (!axis || !lengths || lengths->empty() || std::ranges::min(*lengths) < 1 || build.graph().values[input].constant)
    return std::nullopt;
  const int64_t size = shape[*axis];
  if (!given || build.shape(*given).empty()) {
    const int64_t each = lengths->front();
    lengths->assign(size / each, each);
    if (size % each != 0) lengths->push_back(size % each);
  }
  if (std::ranges::max(*lengths) > size || std::reduce(lengths->begin(), lengths->end()) != size) return std::nullopt;

  shape.erase(shape.begin() + static_cast<ptrdiff_t>(*axis));
  Elements elements;
  int64_t start = 0;
  for (const int64_t length : *lengths) {
    const ValueId part = build.slice(input, *axis, std::exchange(start, start + length), length);
    elements.push_back(given || node.attributes.integer("keepdims", 1) != 0 ? part : build.reshape(part, shape));
  }
  return elements;
}

std::optional<ValueId> concatenate(Elements elements, const Node& node, Builder& build) {
  if (std::ranges::all_of(elements, [&](ValueId id) { return build.graph().values[id].constant != nullptr; }))
    return std::nullopt;
  const bool stacks = node.attributes.integer("new_axis", 0) != 0;
  const size_t rank = build.shape(elements[0]).size();
  const std::optional<size_t> axis = index_within(node.attributes.integer("axis", 0), rank + stacks);
  if (!axis || std::ranges::any_of(elements, [&](ValueId id) { return build.shape(id).size() != rank; }))
    return std::nullopt;
  for (ValueId& element : elements) {
    Shape shape = build.shape(element);
    if (stacks) shape.insert(shape.begin() + static_cast<ptrdiff_t>(*axis), 1);
    element = build.reshape(element, shape);
  }
  return build.concat(elements, *axis);
}

// The constant position in a sequence that is this input of the node.
std::optional<int64_t> position(const Node& node, size_t input, const Elements& elements, const Graph& graph) {
  const std::optional<Shape> given =
      node.input(input) ? integers_of(graph, *node.input(input)) : Shape{std::ssize(elements)};
  if (!given || given->size() != 1 || given->front() < -std::ssize(elements) || given->front() > std::ssize(elements))
    return std::nullopt;
  return given->front() < 0 ? given->front() + std::ssize(elements) : given->front();
}

}  // namespace

std::optional<ValueId> Sequences::follow(const Node& node, const std::string& read, const std::string& written,
                                         Builder& build) {
  const std::string type = node.type();
  if (type == "SequenceConstruct" || type == "SequenceEmpty") elements_[written] = node.inputs;
  if (type == "SplitToSequence" && node.input(0)) {
    if (const std::optional<Elements> parts = split(node, build)) elements_[written] = *parts;
  }
  if (!elements_.contains(read)) return std::nullopt;

  Elements elements = elements_[read];
  if (type == "SequenceLength") return build.integers({std::ssize(elements)}, Shape{});
  if (type == "ConcatFromSequence") return concatenate(elements, node, build);
  if (type == "SequenceAt") {
    const std::optional<int64_t> at = position(node, 1, elements, build.graph());
    if (at && *at < std::ssize(elements)) return elements[*at];
  }
  if (type == "SequenceInsert" && node.input(1)) {
    if (const std::optional<int64_t> at = position(node, 2, elements, build.graph())) {
      elements.insert(elements.begin() + *at, *node.input(1));
      elements_[written] = elements;
    }
  }
  return std::nullopt;
}

}  // namespace hexane
