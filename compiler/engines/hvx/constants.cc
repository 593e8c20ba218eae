#include "compiler/engines/hvx/constants.h"

#include <algorithm>

#include "compiler/ir/unsupported.h"

namespace hexane::hvx {

wire::Address Constants::add(Bytes bytes) {
  const uint64_t key = hash(bytes);
  for (auto [entry, end] = by_hash_.equal_range(key); entry != end; ++entry) {
    const Bytes stored = Bytes(buffers_[entry->second.buffer - wire::kFirstConstants]).subspan(entry->second.offset);
    if (as_text(stored).starts_with(as_text(bytes))) return entry->second;
  }

  // A DSP's 32-bit address space may have room for several small buffers where it has none for a large one.
  constexpr size_t kBufferBytes = wire::kMaxBufferBytes / 2;
  if (buffers_.empty() || buffers_.back().size() + bytes.size() > kBufferBytes) buffers_.emplace_back();
  constexpr size_t kMaxBuffers = wire::kEndOfConstants - wire::kFirstConstants;
  if (bytes.size() > wire::kMaxBufferBytes || buffers_.size() > kMaxBuffers) {
    refuse("the weights exceed what the DSP can map: {} buffers of {}", kMaxBuffers, format_bytes(kBufferBytes));
  }
  std::vector<uint8_t>& buffer = buffers_.back();
  const wire::Address address{static_cast<uint32_t>(wire::kFirstConstants + buffers_.size() - 1),
                              static_cast<uint32_t>(buffer.size())};
  buffer.insert(buffer.end(), bytes.begin(), bytes.end());
  buffer.resize(wire::ceil_div(buffer.size(), wire::kVectorBytes) * wire::kVectorBytes);
  by_hash_.emplace(key, address);
  return address;
}

void Constants::store(PackageWriter& package, std::span<const Target> targets) && {
  const std::vector blobs = map_to_vector(buffers_, [&](auto& buffer) { return package.add_blob(std::move(buffer)); });
  for (const auto& [soc, target] : targets) {
    for (const auto& plan : target.plans) {
      for (const auto& entry : plan->partitions) {
        index::HvxProgramT* program = entry->program.AsHvxProgram();
        if (program == nullptr) continue;
        program->constants = blobs;
        target.spill_fill_bytes = std::max<uint64_t>(target.spill_fill_bytes, program->spill_bytes);
      }
    }
  }
}

}  // namespace hexane::hvx
