// The frames of a camera, as a method takes them.
#pragma once

#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane {

constexpr uint32_t kMaxFrameSide = 8192;  // pixels

inline bool has_chroma_plane(index::PixelFormat format) {
  return format == index::PixelFormat::Nv12 || format == index::PixelFormat::Nv21;
}

// Of the first plane.
inline uint32_t pixel_bytes(index::PixelFormat format) {
  return has_chroma_plane(format) ? 1 : format == index::PixelFormat::Rgba ? 4 : 3;
}

wire::FrameShape frame_shape(const index::CameraT& camera);

// A frame is a uint8 tensor: [height, width, channels], or with a chroma plane [height * 3 / 2, width].
Shape frame_tensor_shape(const index::CameraT& camera);

// Whether the input's shape is its camera's, and the camera's rectangles lie where they should.
bool is_sound_camera(const index::PortT& input);

// How an input holds images: [batch,] channels, height, width, or with the channels last.
struct ImageLayout {
  int64_t channels;
  int height;
  int width;
  bool channels_last;
};
std::optional<ImageLayout> image_layout(const Shape& shape);

// Where a picture goes when it is given another size: `source` is the part of it that is kept, and `target` the part of
// the result that it fills.
struct Fitting {
  index::Rectangle source;
  index::Rectangle target;
};
Fitting fitting(index::ImageFit fit, uint32_t width, uint32_t height, uint32_t new_width, uint32_t new_height);

// What a letterbox has around the picture, in each channel. YOLO models are trained with it.
constexpr uint8_t kLetterboxGrey = 114;

// RGB = matrix * (Y - black, Cb - 128, Cr - 128), all from 0 to 255.
struct ColourMatrix {
  double black;
  double rows[3][3];
};
ColourMatrix colour_matrix(index::ColourSpace space);

}  // namespace hexane
