#include "compiler/engines/hvx/compiler.h"

#include "compiler/engines/hvx/cost_model.h"
#include "compiler/engines/hvx/decoder/decoder.h"
#include "compiler/engines/hvx/lowering/lower.h"
#include "compiler/engines/hvx/schedule.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/soc/architecture.h"

namespace hexane::hvx {
namespace {

void record(const View& view, const Lowered& lowered, const Addresses& starts, index::ValueT& value) {
  value.arrangement = std::make_unique<index::ArrangementT>(lowered.arrangement(view, starts[view.storage]));
  value.scales = {view.quant.scale};
  value.zero_point = view.quant.zero_point;
  value.bits = 8 * view.quant.bytes;
}

// An input that the host writes in several layouts is listed once for each.
void record_inputs(const Partition& partition, const Lowered& lowered, const Addresses& starts,
                   index::PartitionT& entry) {
  std::map<ValueId, index::ValueT*> inputs;
  for (size_t i = 0; i < partition.inputs.size(); ++i)
    inputs[partition.inputs[i]] = entry.values[entry.inputs[i]].get();
  for (const HostInput& input : lowered.inputs) {
    index::ValueT* value = inputs.at(input.value);
    if (value->arrangement) {
      entry.inputs.push_back(entry.values.size());
      value = entry.values.emplace_back(std::make_unique<index::ValueT>(*value)).get();
    }
    record(input.view, lowered, starts, *value);
    if (input.index_limit == 0) continue;
    value->arrangement->index_limit = input.index_limit;
    value->arrangement->byte_plane_pitch = 1;
    value->bits = 32;
  }
}

void compile_partition(const Graph& graph, const Partition& partition, const Lowered& lowered, const Soc& soc,
                       PackageWriter& package, index::PartitionT& entry) {
  const std::vector<ValueId> values = describe(graph, partition, entry);
  const Addresses starts = schedule(graph, partition, lowered, soc, package, entry);
  for (size_t i = 0; i < values.size(); ++i) {
    index::ValueT& value = *entry.values[i];
    const auto view = lowered.views.find(values[i]);
    if (view != lowered.views.end() && !lowered.storages[view->second.storage].unplaced)
      record(view->second, lowered, starts, value);
    if (const auto filters = lowered.filters_of.find(values[i]); filters != lowered.filters_of.end()) {
      value.placement = std::make_unique<index::Placement>(filters->second.buffer, filters->second.offset, 0, 0, 0);
    }
  }
  record_inputs(partition, lowered, starts, entry);
  for (const auto& [id, shape] : lowered.frames)
    entry.program.AsHvxProgram()->frames.emplace_back(position_in(values, id), shape.row_bytes, shape.rows,
                                                      shape.chroma_rows);
}

void compile_method(const Job& job, size_t method, Constants& constants, PackageWriter& package) {
  const Graph& graph = job.quantised[method];
  const Graph& in_float = job.equalised[method];
  const Placement placement = place(graph, constants);
  for (const auto& [position, reason] : placement.cpu_reasons) {
    if (graph.nodes[position].op == Op::kCameraFrame)
      fail("--camera cannot serve '{}': {}", graph.nodes[position].name, reason);
  }
  if (job.options.no_fallback) refuse_fallback(graph, placement.cpu_reasons);

  for (const auto& [soc, target] : job.targets) {
    index::PlanT& plan = append(target.plans);
    for (size_t i = 0; i < placement.partitions.size(); ++i) {
      const Partition& partition = placement.partitions[i];
      index::PartitionT& entry = append(plan.partitions);
      if (partition.on_npu) {
        compile_partition(graph, partition, placement.programs[i], soc, package, entry);
        continue;
      }
      job.fallback.compile_fallback(in_float, partition, package, entry);
      for (size_t n = 0; n < partition.nodes.size(); ++n)
        entry.nodes[n]->cpu_reason = placement.cpu_reasons.at(partition.nodes[n]);
    }
  }
}

class HvxCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "hvx"; }
  bool uses_npu() const override { return true; }
  bool modes_agree() const override { return true; }
  bool takes_frames() const override { return true; }

  bool owns_flag(std::string_view flag) const override {
    return flag == "--group-size" || flag == "--kv-bits" || flag == "--coarse-head";
  }
  bool decomposes(Op) const override { return true; }

  Capabilities capabilities(const Soc&, const Graph& method) const override {
    if (method.has_state()) return {.dynamic_scales = true};
    return {.mixes_widths = true,
            .takes_float_constants = true,
            .fuses_pointwise = true,
            .symmetric_matmul = true,
            .narrow_depthwise = true,
            .approximates = true,
            .costs = &cost_model()};
  }

  void check(const Soc& soc, const Recipe& recipe) const override {
    if (!recipe.is_integer())
      fail(Code::kUsage, "the hvx engine computes in integers; {} needs --engine qnn", recipe.name);
    const int arch = soc.required_arch();
    const int served_by = within(soc.name, [&] { return architecture_for(arch).version; });
    if (served_by != arch)
      log::note("{} is v{}; the hvx engine serves it with its v{} kernels", soc.name, arch, served_by);
  }

  void check_decoder(const Graph& quantised, const CompileOptions&) const override { hvx::check_decoder(quantised); }

  void compile(const Job& job, PackageWriter& package) const override {
    if (job.methods.front().has_state()) return compile_decoder(job, package);
    Constants constants;
    for (size_t method = 0; method < job.quantised.size(); ++method) compile_method(job, method, constants, package);
    std::move(constants).store(package, job.targets);
  }
};

}  // namespace

const EngineCompiler& compiler() {
  static const HvxCompiler instance;
  return instance;
}

}  // namespace hexane::hvx
