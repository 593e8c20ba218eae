// Between images and a camera's frames.
#pragma once

#include "app/files/image.h"

namespace hexane {

// The image must have the camera's size.
Tensor encode_frame(const Image& image, const index::CameraT& camera);
// The bytes must be one dense frame.
Image decode_frame(Bytes frame, const index::CameraT& camera);

// What the camera would give if it saw the photograph. One of the camera's own size is that frame. Any other is fitted
// to the part of a frame that is used, so that the model sees as much of it as it would with no camera.
Tensor frame_showing(const Image& photograph, const index::CameraT& camera, index::ImageFit fit);

// Where that puts the photograph in the model's input.
Fitting fitting_through(const Image& photograph, const index::CameraT& camera, index::ImageFit fit);

}  // namespace hexane
