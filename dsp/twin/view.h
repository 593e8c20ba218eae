#pragma once

#include <cstddef>
#include <cstdint>

#include "dsp/wire/memory.h"

namespace hexane::kernels {

using wire::kLanes;
using wire::kPlaneChannels;
using wire::kVectorBytes;

// Planes, indexed by plane and pixel. Each element is that pixel's four channels.
class View {
 public:
  View(const wire::Memory& memory, wire::Planes planes) : data_(memory.at(planes.start)), pitch_(planes.pitch) {}

  uint8_t* operator()(size_t plane, size_t pixel) const {
    return data_ + plane * pitch_ * kVectorBytes + pixel * kPlaneChannels;
  }

 private:
  uint8_t* data_;
  size_t pitch_;
};

}  // namespace hexane::kernels
