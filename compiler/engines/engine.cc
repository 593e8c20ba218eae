#include "compiler/engines/engine.h"

#include <cmath>
#include <unordered_map>

#include "compiler/import/onnx/onnx.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// A package records the attributes of weighted ops and pools, as lists of integers.
std::map<std::string, Shape> recorded_attributes(const Node& node) {
  std::map<std::string, Shape> lists;
  if (node.attributes.contains("window")) lists["window"] = {node.attributes.integer("window", 0)};
  if (!node.is(Trait::kWeighted | Trait::kPool)) return lists;
  if (node.op == Op::kLinear) lists["transA"] = {0};
  for (const auto& [name, value] : node.all_attributes())
    lists[name] = std::holds_alternative<Shape>(value) ? std::get<Shape>(value) : Shape{std::get<int64_t>(value)};
  return lists;
}

}  // namespace

void add_method(std::string name, std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                index::IndexT& index) {
  index::MethodT& method = append(index.methods);
  method.name = std::move(name);
  for (const TensorSpec& spec : inputs) record_spec(spec, append(method.inputs));
  for (const TensorSpec& spec : outputs) record_spec(spec, append(method.outputs));
}

std::unique_ptr<index::TargetT> new_target(const std::string& engine, const Soc& soc) {
  auto target = std::make_unique<index::TargetT>();
  target->soc = soc.name;
  target->engine = engine;
  target->arch = soc.arch.value_or(0);
  target->vtcm_mb = soc.vtcm_mb();
  return target;
}

void record(const Value& value, index::ValueT& entry) {
  record_spec(value, entry);
  if (!value.encoding) return;
  if (value.weights) entry.type = static_cast<int>(value.encoding->stored_type());
  entry.bits = value.encoding->bits;
  entry.scales = value.encoding->scales;
  entry.zero_point = value.encoding->zero_point;
}

std::vector<ValueId> describe(const Graph& graph, const Partition& partition, index::PartitionT& entry) {
  std::vector<ValueId> recorded;
  std::unordered_map<ValueId, uint32_t> positions;
  const auto refer_to = [&](const std::vector<ValueId>& ids) {
    std::vector<uint32_t> result;
    for (const ValueId id : ids) {
      if (positions.emplace(id, recorded.size()).second) {
        recorded.push_back(id);
        record(graph.values[id], append(entry.values));
      }
      result.push_back(positions[id]);
    }
    return result;
  };

  entry.inputs = refer_to(partition.inputs);
  for (const size_t position : partition.nodes) {
    const Node& node = graph.nodes[position];
    index::NodeT& node_entry = append(entry.nodes);
    node_entry.name = node.name;
    node_entry.type = onnx_type(graph, node);
    node_entry.inputs = refer_to(node.inputs);
    node_entry.outputs = refer_to(node.outputs);
    node_entry.macs = graph.macs(node);
    std::map<std::string, Shape> attributes = recorded_attributes(node);
    if (node.relu) attributes["relu"] = {1};
    for (const auto& [input, encoding] : node.conversions) {
      attributes[formatted("input_{}_bits", input)] = {encoding.bits};
      const std::optional<Encoding>& own = graph.values[node.inputs[input]].encoding;
      if (!own || encoding.is_signed) continue;
      // The ends of the range that the node reads the input in, in steps of the input's own encoding.
      const auto steps = [&](int64_t stored) {
        return std::lround(static_cast<double>(stored - encoding.zero_point) * encoding.scale() / own->scale());
      };
      attributes[formatted("input_{}_range", input)] = {steps(0), steps((int64_t{1} << encoding.bits) - 1)};
    }
    for (auto& [name, values] : attributes) {
      index::AttributeT& attribute = append(node_entry.attributes);
      attribute.name = name;
      attribute.values = std::move(values);
    }
  }
  entry.outputs = refer_to(partition.outputs);
  return recorded;
}

void refuse_fallback(const Graph& graph, const std::map<size_t, std::string>& cpu_reasons) {
  if (cpu_reasons.empty()) return;
  constexpr size_t kShown = 10;
  std::vector<std::string> lines;
  for (const auto& [position, reason] : cpu_reasons) {
    if (lines.size() < kShown) lines.push_back(formatted("{}: {}", graph.nodes[position].description(), reason));
  }
  fail("{} would run on the CPU, which --no-fallback forbids: {}. Replace them, or leave out --no-fallback",
       plural(cpu_reasons.size(), "node"), join(lines, "; "));
}

}  // namespace hexane
