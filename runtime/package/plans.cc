#include "runtime/package/plans.h"

#include <algorithm>
#include <set>

#include "runtime/base/arrays.h"
#include "runtime/base/text.h"
#include "runtime/package/schema.h"

namespace hexane {

Tensor with_gains(Tensor tensor, const index::ValueT& value) {
  if (value.gains.empty() || tensor.shape().size() <= value.gain_axis) return tensor;
  const size_t inner = element_count(std::span(tensor.shape()).subspan(value.gain_axis + 1));
  const std::span values = tensor.values<float>();
  for (size_t run = 0; run * inner < values.size(); ++run) {
    const float gain = value.gains[run % value.gains.size()];
    for (float& number : values.subspan(run * inner, inner)) number *= gain;
  }
  return tensor;
}

void join_part(const index::OutputPartT& part, const TensorView& tensor, DataType type, std::span<uint8_t> output) {
  const Strided place{part.offset, {part.strides.begin(), part.strides.end()}};
  if (part.value->gains.empty() && tensor.type == type) return scatter(tensor, place, output);
  scatter(converted(with_gains(tensor.copy(), *part.value), type), place, output);
}

std::pair<std::vector<std::string>, std::vector<Tensor>> unpadded(const index::MethodT& method,
                                                                  std::vector<Tensor> outputs) {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  for (uint32_t i = 0; i < outputs.size(); ++i) {
    const index::PortT& port = *method.outputs[i];
    if (std::ranges::any_of(method.outputs, [&](const auto& other) { return other->length_output == i; })) continue;
    names.push_back(port.name);
    Shape shape = port.shape;
    if (port.length_output) {
      int64_t& length = shape[port.length_axis];
      length = std::clamp<int64_t>(outputs[*port.length_output].values<int64_t>()[0], 0, length);
    }
    tensors.push_back(shape == port.shape ? std::move(outputs[i])
                                          : gather(outputs[i], shape, {0, strides_of(port.shape)}));
  }
  return {std::move(names), std::move(tensors)};
}

bool on_cpu(const index::PartitionT& partition, const index::NodeT& node) {
  return on_cpu(partition) || !node.cpu_reason.empty();
}

const index::ValueT* weights_of(const index::PartitionT& partition, const index::NodeT& node) {
  if (node.inputs.size() < 2 || on_cpu(partition, node)) return nullptr;
  // Of quantised values, only constants have integer types.
  const index::ValueT& value = *partition.values[node.inputs[1]];
  return node.macs > 0 && !value.scales.empty() && spec_of(value).type != DataType::kFloat32 ? &value : nullptr;
}

std::string widths_of(const index::PartitionT& partition, const index::NodeT& node) {
  const index::ValueT& output = *partition.values[node.outputs.at(0)];
  // A language model whose activations are rows of 32-bit integers, each with a scale of its own.
  if (!partition.outputs.empty() && partition.values[partition.outputs[0]]->rows) {
    const index::ValueT* blocks = weights_of(partition, node);
    return blocks != nullptr ? formatted("8a{}w", blocks->bits) : has_trait(node, NodeTrait::kAttends) ? "16a" : "32a";
  }
  if (on_cpu(partition, node) || output.scales.empty() || spec_of(output).type != DataType::kFloat32)
    return std::string(info(spec_of(output).type).name);
  const index::ValueT* weights = weights_of(partition, node);
  return formatted("{}a{}", output.bits, weights != nullptr ? formatted("{}w", weights->bits) : "");
}

uint64_t step_macs(const index::PartitionT& partition, const index::NodeT& node, uint64_t position, uint64_t rows) {
  const Shape& shape = partition.values[node.outputs.at(0)]->shape;
  if (shape.size() != 3) return 0;
  if (!has_trait(node, NodeTrait::kAttends)) return node.macs / std::max<int64_t>(shape[1], 1) * rows;
  const auto window = std::ranges::find(node.attributes, "window", &index::AttributeT::name);
  const uint64_t most = window != node.attributes.end() ? (*window)->values.at(0) : UINT64_MAX;
  uint64_t seen = 0;
  for (uint64_t row = 1; row <= rows; ++row) seen += std::min(position + row, most);
  return 2 * shape[2] * seen;  // a score and a weighted value for each
}

std::vector<std::string> cpu_nodes(const index::TargetT& target) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const auto& plan : target.plans) {
    for_each_node(*plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
      if (on_cpu(partition, node) && seen.insert(node.name).second) names.push_back(node.name);
    });
  }
  return names;
}

double npu_share(const index::PlanT& plan) {
  double npu = 0;
  double all = 0;
  for_each_node(plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
    const double work = std::max<double>(static_cast<double>(node.macs), 1);
    all += work;
    if (!on_cpu(partition, node)) npu += work;
  });
  return all > 0 ? npu / all : 0;
}

}  // namespace hexane
