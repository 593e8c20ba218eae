#include "compiler/engines/hvx/lowering/chains.h"

#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"
#include "compiler/engines/hvx/lowering/tables.h"
#include "compiler/import/onnx/chunked_session.h"
#include "compiler/import/onnx/onnx.h"
#include "runtime/base/arrays.h"

namespace hexane::hvx {
namespace {

bool is_uniform(const Tensor& tensor) {
  const Bytes bytes = tensor.bytes();
  const size_t size = info(tensor.type()).size;
  return !bytes.empty() && std::ranges::equal(bytes.subspan(size), bytes.first(bytes.size() - size));
}

Tensor first_of(const Tensor& tensor) { return {tensor.type(), {}, tensor.bytes().first(info(tensor.type()).size)}; }

// Whether the node gives the same result from a quantised input of this type as from the real one. Rounding hides
// whether floats are equal, and a saturated integer can only be compared with a small constant.
bool can_read(const Graph& graph, const Node& node, DataType type) {
  const DataType output = graph.values[node.outputs[0]].type;
  if (type == DataType::kBool) return output == DataType::kBool || output == DataType::kFloat32;
  if (type == DataType::kFloat32) return !node.is_any({Op::kCast, Op::kEqual, Op::kIsInf, Op::kIsNaN});
  const auto is_small = [&](ValueId id) {
    const Tensor* constant = graph.values[id].constant.get();
    return constant == nullptr ||
           std::abs(converted(first_of(*constant), DataType::kFloat64).values<double>()[0]) < INT16_MAX;
  };
  return (type == DataType::kInt32 || type == DataType::kInt64) && output == DataType::kBool &&
         std::ranges::all_of(node.inputs, is_small);
}

}  // namespace

Chains::Chains(const Graph& graph, const Partition& partition)
    : graph_(graph), needed_(partition.outputs.begin(), partition.outputs.end()) {
  for (const size_t position : partition.nodes) {
    const Node& node = graph.nodes[position];
    if (const std::optional<ValueId> found = root_of(node)) {
      links_[node.outputs[0]] = {*found, position};
    } else {
      needed_.insert(node.inputs.begin(), node.inputs.end());
    }
  }
}

std::optional<ValueId> Chains::root_of(const Node& node) const {
  const auto is_varied_constant = [&](ValueId id) {
    return graph_.values[id].constant && !is_uniform(*graph_.values[id].constant);
  };
  if (!node.is(Trait::kPointwise) || std::ranges::any_of(node.inputs, is_varied_constant)) return std::nullopt;
  std::set<ValueId> roots;
  for (const ValueId id : node.inputs) {
    const Value& value = graph_.values[id];
    if (value.constant) continue;
    if (!can_read(graph_, node, value.type)) return std::nullopt;
    roots.insert(root(id));
  }
  const bool broadcasts = roots.size() == 1 &&
                          size_of(graph_.values[*roots.begin()].shape) != size_of(graph_.values[node.outputs[0]].shape);
  return roots.size() == 1 && !broadcasts ? std::optional(*roots.begin()) : std::nullopt;
}

// The value for each stored integer of its root. Only QDQ encodings round inside a chain: they may stand for a Relu.
std::vector<float> Chains::evaluate(ValueId id, QuantParams quant) const {
  const ValueId start = root(id);
  std::set<size_t> positions;
  std::set<ValueId> sources;
  for (std::vector<ValueId> pending{id}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (value == start || checkpoints_.contains(value)) {
      sources.insert(value);
    } else if (const auto link = links_.find(value);
               link != links_.end() && positions.insert(link->second.node).second) {
      std::ranges::copy(graph_.nodes[link->second.node].inputs, std::back_inserter(pending));
    }
  }

  Graph chain;
  chain.onnx = graph_.onnx;
  const Shape steps{quant.largest() + 1};
  std::map<ValueId, ValueId> copies;
  const auto copy_of = [&](ValueId original) {
    if (!copies.contains(original)) {
      const Value& value = graph_.values[original];
      Value copy{{value.name, value.type, value.constant ? Shape{} : steps}};
      if (value.constant) copy.constant = std::make_shared<Tensor>(first_of(*value.constant));
      if (value.qdq && !value.constant && original != start && original != id) copy.encoding = value.qdq;
      copies[original] = chain.add_value(std::move(copy));
    }
    return copies[original];
  };
  for (const size_t position : positions) {
    Node& node = chain.nodes.emplace_back(graph_.nodes[position]);
    std::ranges::transform(node.inputs, node.inputs.begin(), copy_of);
    node.outputs = {copy_of(node.outputs[0])};
    node.conversions.clear();
  }

  const DataType type = graph_.values[start].type;
  Tensor numbers(DataType::kFloat32, steps);
  for (int step = 0; float& number : numbers.values<float>()) {
    number =
        quant.scale * static_cast<float>(type == DataType::kBool ? std::min(step++, 1) : step++ - quant.zero_point);
  }
  const Tensor input = converted(numbers, type);
  std::vector<ValueId> inputs;
  std::vector<const Tensor*> arguments;
  for (const ValueId source : sources) {
    inputs.push_back(copies[source]);
    arguments.push_back(source == start ? &input : &checkpoints_.at(source));
  }
  const ChunkedSession session(export_onnx(chain, chain.nodes, inputs, {copies[id]}),
                               {.threads = 1, .optimise = false});
  Tensor output = std::move(session.run(arguments).front());
  std::vector<float> results = vector_of(converted(output, DataType::kFloat32));
  constexpr size_t kCheckpointNodes = 32;
  if (positions.size() >= kCheckpointNodes) checkpoints_.emplace(id, std::move(output));
  return results;
}

View Chains::lower(ProgramBuilder& builder, ValueId id) const {
  const Value& value = graph_.values[id];
  if (value.type != DataType::kFloat32 && value.type != DataType::kBool) refuse("it gives {}", info(value.type).name);
  View source = builder.result().views.at(root(id));
  // A LUT takes 16 bits. `can_read` has seen to it that saturating there changes nothing.
  if (source.quant == kWordQuant && builder.is_unplaced(source)) source.quant = kIntegerQuant;
  if (source.quant == kWordQuant) source = requantised(builder, source, kIntegerQuant);
  const std::vector<float> results = evaluate(id, source.quant);
  if (source.quant == quant_of(value) && is_identity(results, source.quant)) return source;

  const MatrixLayout layout = builder.own_layout(source).value_or(default_layout(source.shape));
  const wire::Operand input = builder.operand(builder.arrange(source, layout));
  const View result = builder.allocate(value.shape, layout, quant_of(value));
  if (auto spline = source.quant.bytes > 1 ? fit_spline(results, result.quant) : std::nullopt) {
    wire::Spline& command = spline->command;
    command.input = input;
    command.output = builder.operand(result);
    command.table = builder.add_constant(bytes_of(std::span(&spline->table, 1)));
    command.lines = layout.lines();
    command.vectors = layout.vectors();
    builder.emit(with_long_lines(command, {&command.input, &command.output}));
    return result;
  }
  for (const LutRange& range : fit_lut(results, result.quant)) {
    wire::Lut command{
        input,          builder.operand(result), builder.add_constant(bytes_of(std::span(&range.segments, 1))),
        layout.lines(), layout.vectors(),        range.origin,
        range.zoom};
    builder.emit(with_long_lines(command, {&command.input, &command.output}));
  }
  return result;
}

}  // namespace hexane::hvx
