#pragma once

#include "compiler/engines/hvx/builder.h"

namespace hexane::hvx {

// The gathering, for each digit, of what a window sees of an image [batch, channels, ...]. Padding reads as `fill`.
std::vector<wire::Patches> patches_of(Builder& builder, const View& image, const Window& window, const Shape& output,
                                      int fill);

}  // namespace hexane::hvx
