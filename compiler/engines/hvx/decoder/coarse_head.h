// The 2-bit copy of an output head, in the layout that dsp/wire/head.h describes.
#pragma once

#include "compiler/engines/hvx/constants.h"
#include "compiler/ir/weights.h"
#include "dsp/wire/head.h"

namespace hexane::hvx {

struct CoarseHead {
  wire::Address gains;
  wire::Address weights;
  uint32_t blocks;
  uint32_t tiles;
  int32_t exponent;
  wire::Candidates candidates;
};

CoarseHead add_coarse_head(Constants& constants, const QuantisedMatrix& head, const ChannelStatistics& inputs);

// About how many bytes it has.
inline uint64_t coarse_head_bytes(const Shape& head) { return head[0] * (head[1] / 4 + 4); }

}  // namespace hexane::hvx
