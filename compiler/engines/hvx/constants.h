#pragma once

#include <map>
#include <vector>

#include "compiler/engines/engine.h"
#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// The packed weights and tables of a target, each stored once however many methods use it. They are kept in pieces
// that the DSP can map.
class Constants {
 public:
  wire::Address add(Bytes bytes);

  // Gives the targets' programs their constants, and records the most that any of those spills.
  void store(PackageWriter& package, std::span<const Target> targets) &&;

 private:
  std::vector<std::vector<uint8_t>> pieces_;
  std::multimap<uint64_t, wire::Address> by_hash_;
};

}  // namespace hexane::hvx
