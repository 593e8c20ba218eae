// The last few pixels of a product, which would leave most of a vector idle. Here a vector holds eight steps of the
// weights instead, and a pixel's bytes are spread to meet them.
#pragma once

#include "dsp/hvx/vector.h"
#include "dsp/wire/commands.h"

namespace hexane::kernels {

class TailPixels {
 public:
  // Reads the last vector of `depth` planes, unless it holds those already.
  void gather(const Vector* last, uint32_t pitch, uint32_t depth);

  // The sums that `accumulate` would give for that vector, from zero. The weights may have any alignment.
  Sums multiply(const void* weights, uint32_t depth, uint32_t pixels) const;

 private:
  // For every eight steps: four pixels of each, and then the next four.
  Vector runs_[wire::Tail::kMaxDepth / wire::Tail::kSteps][2];
  const Vector* source_ = nullptr;
};

}  // namespace hexane::kernels
