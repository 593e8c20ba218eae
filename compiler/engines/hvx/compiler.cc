#include "compiler/engines/hvx/compiler.h"

#include "compiler/engines/hvx/lower.h"
#include "compiler/engines/hvx/schedule.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/soc/architecture.h"

namespace hexane::hvx {
namespace {

std::unique_ptr<index::Placement> placement(ValueId id, const Lowered& lowered, const Schedule& plan) {
  const auto make = [](wire::Address address, wire::Layout layout) {
    return std::make_unique<index::Placement>(address.buffer, address.offset, layout.outer, layout.channels,
                                              layout.inner);
  };
  if (const auto found = lowered.storage_of.find(id); found != lowered.storage_of.end()) {
    return make(plan.addresses[found->second], lowered.storages[found->second].layout);
  }
  if (const auto found = lowered.filters_of.find(id); found != lowered.filters_of.end()) return make(found->second, {});
  return nullptr;
}

void compile_method(const Graph& graph, const Soc& soc, Constants& constants, PackageWriter& package,
                    index::PartitionT& partition) {
  const Lowered lowered = lower(graph, constants);
  const Schedule plan = schedule(graph, lowered, soc.vtcm_mb() * kMegabyte);

  const std::vector<ValueId> values = describe(graph, partition);
  for (size_t i = 0; i < values.size(); ++i) partition.values[i]->placement = placement(values[i], lowered, plan);
  for (size_t i = 0; i < graph.nodes.size(); ++i) partition.nodes[i]->commands_end = plan.commands_end[i];

  index::HvxProgramT program;
  const Bytes commands = bytes_of(plan.commands);
  program.commands = package.add_blob({commands.begin(), commands.end()});
  program.input_bytes = plan.input_bytes;
  program.output_bytes = plan.output_bytes;
  program.vtcm_bytes = plan.vtcm_bytes;
  program.spill_bytes = plan.spill_bytes;
  partition.program.Set(std::move(program));
}

class HvxCompiler : public EngineCompiler {
 public:
  std::string name() const override { return "hvx"; }
  bool uses_npu() const override { return true; }

  Abilities abilities(const Soc&) const override {
    return {.mixes_widths = true, .takes_float_constants = false, .fuses_pointwise = true, .symmetric_matmul = true};
  }

  void check(const Soc& soc, const Recipe& recipe) const override {
    if (!recipe.is_integer())
      fail(Code::kUsage, "the hvx engine computes in integers; {} needs --engine qnn", recipe.name);
    const int arch = soc.required_arch();
    const int served_by = within(soc.name, [&] { return architecture_for(arch).version; });
    if (served_by != arch)
      log::note("{} is v{}; the hvx engine serves it with its v{} kernels", soc.name, arch, served_by);
  }

  std::optional<std::string> refusal(const Graph& graph, const Node& node) const override {
    return hvx::refusal(graph, node);
  }

  void compile(const Job& job, PackageWriter& package, index::TargetT& target) const override {
    Constants constants;
    for (const Graph& graph : job.quantised)
      compile_method(graph, job.soc, constants, package, append(append(target.plans).partitions));

    std::vector<uint32_t> blobs;
    for (std::vector<uint8_t>& piece : std::move(constants).take_pieces())
      blobs.push_back(package.add_blob(std::move(piece)));
    for (const auto& plan : target.plans) {
      index::HvxProgramT& program = *plan->partitions.front()->program.AsHvxProgram();
      program.constants = blobs;
      target.spill_fill_bytes = std::max<uint64_t>(target.spill_fill_bytes, program.spill_bytes);
    }
  }
};

}  // namespace

const EngineCompiler& compiler() {
  static const HvxCompiler instance;
  return instance;
}

}  // namespace hexane::hvx
