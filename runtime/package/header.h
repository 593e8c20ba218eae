// The layout of a package's file, and the names of its companion files.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace hexane {

static_assert(std::endian::native == std::endian::little, "packages and wire structs are read in place");

// The start of a package, the same in every format version. The index follows it.
struct PackageHeader {
  // The high byte and the line endings reveal a transfer in text mode.
  static constexpr std::array<uint8_t, 8> kMagic = {0x89, 'H', 'X', 'N', '\r', '\n', 0x1a, '\n'};

  std::array<uint8_t, 8> magic = kMagic;
  uint64_t hash = 0;  // of the rest of the header and the index
  uint32_t format_version = 0;
  uint32_t index_bytes = 0;
  uint64_t file_bytes = 0;
};

constexpr size_t kHashedFrom = offsetof(PackageHeader, format_version);

inline Path companion_folder(Path package) { return package += ".qdq"; }

inline Path companion_path(const Path& package, uint64_t hash) {
  return companion_folder(package) / formatted("{:016x}.onnx", hash);
}

constexpr uint64_t page_aligned(uint64_t offset) {
  constexpr uint64_t kPageBytes = 4096;
  return (offset + kPageBytes - 1) / kPageBytes * kPageBytes;
}

}  // namespace hexane
