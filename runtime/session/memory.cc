#include "runtime/session/memory.h"

#include <set>

#include "runtime/engines/registry.h"

namespace hexane {

Memory memory_of(const Package& package, const index::TargetT& target) {
  Memory memory;
  std::set<uint32_t> blobs;
  uint64_t shared_work = 0;
  for (const auto& plan : target.plans) {
    for (const auto& partition : plan->partitions) {
      const Footprint footprint = engine_of(*partition).footprint(target, *partition);
      blobs.insert(footprint.blobs.begin(), footprint.blobs.end());
      memory.cache = std::max(memory.cache, footprint.state_bytes);
      memory.work += footprint.own_work_bytes;
      shared_work = std::max(shared_work, footprint.shared_work_bytes);
    }
  }
  memory.work += shared_work;
  for (const uint32_t blob : blobs) memory.weights += package.blob_size(blob);
  return memory;
}

}  // namespace hexane
