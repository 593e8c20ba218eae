#include "compiler/pipeline/advice.h"

#include "compiler/engines/registry.h"
#include "runtime/base/log.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"

namespace hexane {
namespace {

// The most MACs that any method has on the NPU. One with 16-bit weights counts twice, as its bytes do.
uint64_t npu_macs(const index::TargetT& target) {
  uint64_t most = 0;
  for (const auto& plan : target.plans) {
    uint64_t macs = 0;
    for_each_node(*plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
      const index::ValueT* weights = weights_of(partition, node);
      if (!on_cpu(partition, node)) macs += node.macs * (weights != nullptr && weights->bits > 8 ? 2 : 1);
    });
    most = std::max(most, macs);
  }
  return most;
}

// The matrix unit speeds up only the products: any engine pays for a call, and for reading the model once.
bool is_bound_by_products(uint64_t macs, uint64_t bytes, const Speed& speed) {
  constexpr double kMacsPerPacket = 200;  // as the vector units reach in ResNet-50, with 8 bits
  constexpr double kSeveral = 3;
  const auto packets = static_cast<uint64_t>(static_cast<double>(macs) / kMacsPerPacket / speed.hvx_contexts.value);
  const double unavoidable = speed.call_ms.value + speed.estimate({0, bytes, 0}).milliseconds();
  return speed.estimate({packets, 0, 0}).milliseconds() >= kSeveral * unavoidable;
}

}  // namespace

void suggest_matrix_unit(const Request& request, PackageWriter& package) {
  const auto better = std::ranges::find_if(all_engines(), &EngineCompiler::uses_matrix_unit);
  // A language model spends most of its time decoding, which memory bounds.
  if (request.language || better == all_engines().end() || std::ranges::count(request.engines, *better) > 0) return;
  const Package compiled(package.files());
  for (const auto& target : compiled.index().targets) {
    const Soc& soc = *std::ranges::find(request.socs, target->soc, &Soc::name);
    const uint64_t macs = npu_macs(*target);
    if (!soc.soc_model || !is_bound_by_products(macs, memory_of(compiled, *target).total(), soc.speed())) continue;
    log::note(
        "this model is bound by compute on {}; {} reaches the NPU's matrix unit, which is "
        "likely to be several times faster",
        soc.name, option_text("engine", (*better)->name()));
    return;
  }
}

}  // namespace hexane
