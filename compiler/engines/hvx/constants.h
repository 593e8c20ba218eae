// A target's packed weights and tables, deduplicated across its methods, in buffers small enough for the DSP to map.
#pragma once

#include <map>
#include <vector>

#include "compiler/engines/engine.h"
#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

class Constants {
 public:
  wire::Address add(Bytes bytes);

  // Gives the targets' programs their constants, and records each target's largest spill-fill buffer.
  void store(PackageWriter& package, std::span<const Target> targets) &&;

 private:
  std::vector<std::vector<uint8_t>> buffers_;
  std::multimap<uint64_t, wire::Address> by_hash_;
};

}  // namespace hexane::hvx
