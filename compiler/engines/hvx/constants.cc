#include "compiler/engines/hvx/constants.h"

#include <algorithm>

#include "compiler/ir/unsupported.h"

namespace hexane::hvx {

wire::Address Constants::add(Bytes bytes) {
  const uint64_t key = hash(bytes);
  for (auto [entry, end] = by_hash_.equal_range(key); entry != end; ++entry) {
    const Bytes stored = Bytes(pieces_[entry->second.buffer - wire::kFirstConstants]).subspan(entry->second.offset);
    if (as_text(stored).starts_with(as_text(bytes))) return entry->second;
  }

  // A DSP's 32-bit address space may have room for several small buffers where it has none for a large one.
  constexpr size_t kPieceBytes = wire::kMaxBufferBytes / 2;
  if (pieces_.empty() || pieces_.back().size() + bytes.size() > kPieceBytes) pieces_.emplace_back();
  constexpr size_t kMaxPieces = wire::kBufferCount - wire::kFirstConstants;
  if (bytes.size() > wire::kMaxBufferBytes || pieces_.size() > kMaxPieces) {
    refuse("the weights exceed what the DSP can map: {} pieces of {}", kMaxPieces, format_bytes(kPieceBytes));
  }
  std::vector<uint8_t>& piece = pieces_.back();
  const wire::Address address{static_cast<uint32_t>(wire::kFirstConstants + pieces_.size() - 1),
                              static_cast<uint32_t>(piece.size())};
  piece.insert(piece.end(), bytes.begin(), bytes.end());
  piece.resize(wire::ceil_div(piece.size(), wire::kVectorBytes) * wire::kVectorBytes);
  by_hash_.emplace(key, address);
  return address;
}

void Constants::store(PackageWriter& package, std::span<const Target> targets) && {
  std::vector<uint32_t> blobs;
  blobs.reserve(pieces_.size());
  for (std::vector<uint8_t>& piece : pieces_) blobs.push_back(package.add_blob(std::move(piece)));
  for (const auto& [soc, target] : targets) {
    for (const auto& plan : target.plans) {
      for (const auto& partition : plan->partitions) {
        index::HvxProgramT* program = partition->program.AsHvxProgram();
        if (program == nullptr) continue;
        program->constants = blobs;
        target.spill_fill_bytes = std::max<uint64_t>(target.spill_fill_bytes, program->spill_bytes);
      }
    }
  }
}

}  // namespace hexane::hvx
