#include "compiler/compare/tracer.h"

#include <cmath>
#include <set>
#include <utility>

#include "compiler/import/onnx/outputs.h"
#include "runtime/base/error.h"
#include "runtime/package/plans.h"

namespace hexane::compare {
namespace {

bool is_encoded(const index::ValueT& value) {
  return value.scales.size() == 1 && spec_of(value).type == DataType::kFloat32;
}

std::vector<uint32_t> produced_by(const index::PartitionT& partition) {
  std::vector<uint32_t> ids;
  for (const auto& node : partition.nodes) ids.insert(ids.end(), node->outputs.begin(), node->outputs.end());
  return ids;
}

}  // namespace

bool Probe::is_quantised() const { return !on_cpu() && !sealed && is_encoded(value()); }

Grid::Grid(const index::ValueT& value)
    : step(std::abs(value.scales.front())),
      low(step * -static_cast<float>(value.zero_point)),
      high(std::max(low,
                    step * (std::exp2f(static_cast<float>(value.bits)) - 1 - static_cast<float>(value.zero_point)))) {}

float Grid::round(float x) const { return clamp(std::rint(x / step) * step); }

Tensor without_gains(Tensor tensor, const index::ValueT& value) {
  if (value.gains.empty()) return tensor;
  index::ValueT inverse = value;
  for (float& gain : inverse.gains) gain = 1 / gain;
  return with_gains(std::move(tensor), inverse);
}

Tensor as_felt(Tensor tensor, const index::ValueT& value) {
  if (value.clamp_range.size() != 2 || tensor.type() != DataType::kFloat32) return tensor;
  for (float& x : tensor.values<float>()) x = std::min(std::max(x, value.clamp_range[0]), value.clamp_range[1]);
  return tensor;
}

Tracer::Tracer(Session& session, size_t method) : session_(session), method_(method) {
  const Package& package = session.package();
  for (const auto& partition : session.target().plans[method]->partitions) {
    first_probes_[partition.get()] = probes_.size();
    const auto* qnn = partition->program.AsQnnProgram();
    if (const auto* cpu = partition->program.AsCpuProgram()) {
      add_graph(*partition, package.read_blob(cpu->model));
    } else if (qnn == nullptr) {
      add_hvx(*partition);
    } else if (qnn->qdq_hash != 0) {
      add_graph(*partition, within("a qnn target's layers come from the QDQ graphs that were written beside the "
                                   "package; copy those too",
                                   [&] { return package.read_companion(qnn->qdq_hash); }));
    } else {
      for (const uint32_t id : partition->outputs) add({partition.get(), id, nullptr, /*sealed=*/true});
    }
  }
}

void Tracer::add(const Probe& probe) {
  positions_[{probe.partition, probe.id}] = probes_.size();
  probes_.push_back(probe);
}

void Tracer::add_hvx(const index::PartitionT& partition) {
  const auto is_kept = [&](uint32_t id) { return partition.values[id]->arrangement != nullptr; };
  std::set<std::string> entered;  // an input may be written in several forms
  for (const uint32_t id : partition.inputs) {
    const index::ValueT& value = *partition.values[id];
    if (is_kept(id) && is_encoded(value) && entered.insert(value.name).second) add({&partition, id, nullptr});
  }
  for (const auto& node : partition.nodes) {
    for (const uint32_t id : node->outputs) {
      if (is_kept(id)) add({&partition, id, node.get()});
    }
  }
}

void Tracer::add_graph(const index::PartitionT& partition, Bytes model) {
  std::set<uint32_t> in_float(partition.inputs.begin(), partition.inputs.end());
  for (const auto& node : partition.nodes) {
    const bool on_npu = !on_cpu(partition, *node);
    for (const uint32_t id : node->inputs) {
      if (on_npu && is_encoded(*partition.values[id]) && in_float.erase(id) > 0) add({&partition, id, nullptr});
    }
    for (const uint32_t id : node->outputs) add({&partition, id, node.get()});
    if (!on_npu) in_float.insert(node->outputs.begin(), node->outputs.end());
  }
  std::vector<std::string> names;
  for (const uint32_t id : produced_by(partition)) names.push_back(partition.values[id]->name);
  if (names.empty()) return;
  // Unoptimised, because x86's fused 8-bit kernels can saturate.
  graphs_.try_emplace(&partition, with_outputs(model, names),
                      ort::Options{.threads = session_.device().threads, .optimise = false, .pools_memory = false});
}

void Tracer::replay(const index::PartitionT& partition, const std::map<std::string, Tensor>& known,
                    const Visitor& visit) const {
  std::map<uint32_t, Tensor> tensors;
  std::vector<const Tensor*> inputs;
  inputs.reserve(partition.inputs.size());
  for (const uint32_t id : partition.inputs)
    inputs.push_back(&tensors.emplace(id, known.at(partition.values[id]->name)).first->second);
  std::vector<Tensor> results = graphs_.at(&partition).run(inputs);
  auto result = results.begin();
  for (const uint32_t id : produced_by(partition)) tensors.emplace(id, std::move(*result++));

  for (size_t i = first_probes_.at(&partition); i < probes_.size() && probes_[i].partition == &partition; ++i) {
    Tensor tensor = tensors.at(probes_[i].id);
    if (probes_[i].node == nullptr && tensor.type() == DataType::kFloat32) {
      const Grid grid(probes_[i].value());
      for (float& x : tensor.values<float>()) x = grid.round(x);
    }
    visit(i, std::move(tensor));
  }
}

std::map<std::string, Tensor> Tracer::run(std::span<const Tensor> inputs, const Visitor& visit) {
  std::map<std::string, Tensor> known;
  const List<index::PortT>& ports = session_.package().index().methods[method_]->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) known.emplace(ports[i]->name, inputs[i]);

  const index::PartitionT* replayed = nullptr;
  session_.trace(method_, inputs, [&](const index::PartitionT& partition, uint32_t id, Tensor tensor) {
    if (std::ranges::count(partition.outputs, id) > 0) known.emplace(partition.values[id]->name, tensor);
    if (graphs_.contains(&partition)) {
      if (std::exchange(replayed, &partition) != &partition) replay(partition, known, visit);
    } else if (const auto found = positions_.find({&partition, id}); found != positions_.end()) {
      visit(found->second, std::move(tensor));
    }
  });
  return known;
}

}  // namespace hexane::compare
