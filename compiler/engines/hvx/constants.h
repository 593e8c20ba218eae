#pragma once

#include <map>
#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/base/file.h"

namespace hexane::hvx {

// The packed weights and tables of a target, each stored once however many methods use it. They are kept in pieces
// that the DSP can map.
class Constants {
 public:
  wire::Address add(Bytes bytes);

  std::vector<std::vector<uint8_t>> take_pieces() && { return std::move(pieces_); }

 private:
  std::vector<std::vector<uint8_t>> pieces_;
  std::multimap<uint64_t, wire::Address> by_hash_;
};

}  // namespace hexane::hvx
