// Prints graphs, for --dump-graphs and for tests.
#include "compiler/ir/builder.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

std::string encoding_text(const Encoding& encoding) {
  if (encoding.scales.empty()) return formatted("{{i{}}}", encoding.bits);  // weights that are yet to be rounded
  const std::string scales =
      encoding.scales.size() == 1 ? formatted("scale {}", encoding.scale()) : plural(encoding.scales.size(), "scale");
  return formatted("{{{}{}, {}, zero {}}}", encoding.is_signed ? 'i' : 'u', encoding.bits, scales, encoding.zero_point);
}

std::string declaration(const Value& value) {
  std::string text = formatted("%{}: {}[{}]", one_line(value.name), info(value.type).name, join(value.shape, ","));
  if (value.encoding) text += " " + encoding_text(*value.encoding);
  if (value.qdq) text += " qdq" + encoding_text(*value.qdq);
  return text;
}

// A short constant shows its elements, since they are often axes or bounds.
std::string constant_line(const Graph& graph, ValueId id) {
  constexpr int64_t kMostShown = 8;
  const Value& value = graph.values[id];
  if (!value.constant) return (value.is_state ? "state " : "weights ") + declaration(value) + "\n";
  std::string text = "constant " + declaration(value);
  if (element_count(value.shape) <= kMostShown) {
    if (const Tensor* floats = floats_of(graph, id)) text += formatted(" = [{}]", join(floats->values<float>(), ","));
    if (value.type == DataType::kInt64) text += formatted(" = [{}]", join(value.constant->values<int64_t>(), ","));
  }
  return text + "\n";
}

}  // namespace

std::string attributes_text(const Node& node) {
  const auto value_text = []<typename T>(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return formatted("{}", value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return one_line(value);
    } else {
      return formatted("[{}]", join(value, ","));
    }
  };
  return join(node.all_attributes(), " ", [&](const auto& attribute) {
    return formatted("{}={}", one_line(attribute.first), std::visit(value_text, attribute.second));
  });
}

std::string to_string(const Graph& graph) {
  const auto name = [&](ValueId id) { return "%" + one_line(graph.values[id].name); };
  const auto declare = [&](ValueId id) { return declaration(graph.values[id]); };
  std::string text = formatted("{}{}\n", kGraphSignature, one_line(graph.name));
  std::vector<bool> shown(graph.values.size());
  const auto show_constants = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (!graph.values[id].is_computed() && !shown[id]) text += constant_line(graph, id);
      shown[id] = true;
    }
  };
  for (const ValueId id : graph.inputs) text += formatted("input {}\n", declare(id));
  for (const Node& node : graph.nodes) {
    show_constants(node.inputs);
    const std::string op = node.op == Op::kOpaque ? "opaque " + one_line(node.type()) : std::string(info(node.op).name);
    text += formatted("{} = {}({})", join(node.outputs, ", ", declare), op, join(node.inputs, ", ", name));
    if (const std::string attributes = attributes_text(node); !attributes.empty()) text += " " + attributes;
    if (node.relu) text += " relu";
    if (node.quantised) text += " quantised";
    if (node.approximate) text += " approximate";
    for (const auto& [input, encoding] : node.conversions)
      text += formatted(" input{}{}", input, encoding_text(encoding));
    text += formatted("  # {}\n", one_line(node.name));
  }
  show_constants(graph.outputs);
  return text + formatted("output {}\n", join(graph.outputs, ", ", name));
}

}  // namespace hexane
