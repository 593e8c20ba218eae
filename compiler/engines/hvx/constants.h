#pragma once

#include <map>
#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// The packed weights and tables of a target, each stored once however many methods use it. They are kept in pieces
// that the DSP can map.
class Constants {
 public:
  wire::Address add(Bytes bytes);

  // Returns the blobs' numbers.
  std::vector<uint32_t> store(PackageWriter& package) &&;

 private:
  std::vector<std::vector<uint8_t>> pieces_;
  std::multimap<uint64_t, wire::Address> by_hash_;
};

// Gives a target's hvx programs their constants, and records the most that any spills.
void finish_target(index::TargetT& target, const std::vector<uint32_t>& constants);

}  // namespace hexane::hvx
