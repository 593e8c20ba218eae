// Recognising an output that is a picture, as that of super-resolution, denoising, style transfer or depth is.
#pragma once

#include "app/files/samples.h"

namespace hexane {

// The batch's first. None unless the output has 1 or 3 channels, and a picture's size. `photograph` may be null.
std::optional<Image> picture_of(const Tensor& output, const Photograph* photograph,
                                const index::PreprocessingT& preprocessing);

}  // namespace hexane
