#include "runtime/package/ranges.h"

#include <ranges>
#include <set>

#include "runtime/base/element_types.h"
#include "runtime/package/plans.h"

namespace hexane {
namespace {

// Whether its output has the numbers of its first input.
bool keeps_numbers(const index::PartitionT& partition, const index::NodeT& node) {
  return has_trait(node, NodeTrait::kKeepsNumbers) && !node.inputs.empty() && !node.outputs.empty() &&
         spec_of(*partition.values[node.outputs[0]]).type != DataType::kBool;
}

}  // namespace

Extent extent_of(const TensorView& tensor) {
  Extent extent;
  with_type(tensor.type, [&]<typename T>(T) {
    for (const T element : tensor.values<T>()) {
      const auto x = static_cast<double>(element);
      if (std::isfinite(x)) {
        extent.finite = extent.finite.hull({x, x});
      } else {
        ++(std::isnan(x) ? extent.nans : extent.infinities);
      }
    }
  });
  return extent;
}

bool is_encoded(const index::ValueT& value) {
  return value.scales.size() == 1 && spec_of(value).type == DataType::kFloat32;
}

const index::ValueT* encoding_of(const index::PlanT& plan, const index::PortT& port) {
  if (std::ranges::any_of(plan.output_parts, [&](const auto& part) { return part->value->name == port.name; }))
    return nullptr;
  for (const auto& partition : plan.partitions) {
    for (const uint32_t id : concatenated(partition->inputs, partition->outputs)) {
      const index::ValueT& value = *partition->values[id];
      if (value.name == port.name && !on_cpu(*partition) && is_encoded(value)) return &value;
    }
  }
  return nullptr;
}

ValueRange encoded_range(const index::ValueT& value) {
  const double scale = value.scales.at(0);
  return {(0.0 - value.zero_point) * scale, (std::exp2(value.bits) - 1 - value.zero_point) * scale};
}

ValueRange clamp_range(const index::ValueT& value) {
  return value.clamp_range.size() == 2 ? ValueRange{value.clamp_range[0], value.clamp_range[1]} : ValueRange{};
}

InputUse use_of(const index::PlanT& plan, const std::string& input) {
  InputUse use;
  std::set<std::string_view> aliases{input};
  for_each_node(plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const index::ValueT& value = *partition.values[node.inputs[position]];
      if (!aliases.contains(value.name)) continue;
      if (use.encoded == nullptr && is_encoded(value) && !on_cpu(partition, node)) use.encoded = &value;
      if (position == 1 && has_trait(node, NodeTrait::kTakesIndices)) use.is_index = true;
      if (position == 0 && keeps_numbers(partition, node)) aliases.insert(partition.values[node.outputs[0]]->name);
    }
  });
  return use;
}

ValueSource source_of(const index::PlanT& plan, std::string name) {
  ValueSource source;
  for (const auto& partition : plan.partitions | std::views::reverse) {
    const auto name_of = [&](uint32_t id) -> const std::string& { return partition->values[id]->name; };
    for (const auto& node : partition->nodes | std::views::reverse) {
      const auto output = std::ranges::find(node->outputs, name, name_of);
      if (output == node->outputs.end()) continue;
      const index::ValueT& value = *partition->values[*output];
      if (source.encoded == nullptr && is_encoded(value) && !on_cpu(*partition, *node)) source.encoded = &value;
      if (!keeps_numbers(*partition, *node)) return {source.encoded, node.get()};
      name = name_of(node->inputs[0]);
    }
  }
  return source;
}

std::optional<ValueRange> calibrated_range(const index::PortT& input, const InputUse& use) {
  if (input.statistics) return ValueRange{input.statistics->low, input.statistics->high};
  return use.encoded != nullptr ? std::optional(encoded_range(*use.encoded)) : std::nullopt;
}

}  // namespace hexane
