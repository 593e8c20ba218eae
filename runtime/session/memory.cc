#include "runtime/session/memory.h"

#include <numeric>
#include <set>

namespace hexane {
namespace {

uint64_t boundary_bytes(const index::PartitionT& partition) {
  uint64_t bytes = 0;
  for (const auto* ids : {&partition.inputs, &partition.outputs}) {
    for (const uint32_t id : *ids) bytes += spec_of(*partition.values[id]).bytes();
  }
  return bytes;
}

}  // namespace

// On hvx, methods take turns in one work area. On qnn, each has its own.
Memory memory_of(const Package& package, const index::TargetT& target) {
  Memory memory;
  std::set<uint32_t> blobs;
  uint64_t shared_work = 0;
  for (const auto& plan : target.plans) {
    for (const auto& partition : plan->partitions) {
      if (const auto* hvx = partition->program.AsHvxProgram()) {
        blobs.insert(hvx->constants.begin(), hvx->constants.end());
        memory.cache = std::accumulate(hvx->state_bytes.begin(), hvx->state_bytes.end(), uint64_t{0});
        shared_work = std::max(shared_work, uint64_t{hvx->input_bytes} + hvx->output_bytes + hvx->spill_bytes);
      } else if (const auto* qnn = partition->program.AsQnnProgram()) {
        blobs.insert(qnn->wrapper);
        blobs.insert(qnn->contexts.begin(), qnn->contexts.end());
        memory.work += target.spill_fill_bytes + (qnn->step ? qnn->step->io_bytes : boundary_bytes(*partition));
        if (!qnn->step) continue;
        blobs.insert(qnn->step->head->contexts.begin(), qnn->step->head->contexts.end());
        blobs.insert({qnn->step->embedding, qnn->step->embedding_scales});
        memory.cache = qnn->step->cache_bytes;
      } else if (const auto* cpu = partition->program.AsCpuProgram()) {
        blobs.insert(cpu->model);
        memory.work += boundary_bytes(*partition);
      }
    }
  }
  memory.work += shared_work;
  for (const uint32_t blob : blobs) memory.weights += package.blob_size(blob);
  return memory;
}

}  // namespace hexane
