#include "runtime/package/camera.h"

#include <algorithm>

namespace hexane {
namespace {

bool lies_within(const index::Rectangle& part, uint64_t width, uint64_t height) {
  return part.width() > 0 && part.height() > 0 && uint64_t{part.left()} + part.width() <= width &&
         uint64_t{part.top()} + part.height() <= height;
}

// The largest centred part of an area that has the proportions of `model`. Its sides are rounded down, or to nearest.
index::Rectangle centred_part(const index::Rectangle& area, const index::Rectangle& model, bool rounds) {
  const auto side = [&](uint64_t other, uint64_t over, uint64_t under, uint32_t most) {
    return static_cast<uint32_t>(std::clamp<uint64_t>((other * over + (rounds ? under / 2 : 0)) / under, 1, most));
  };
  const uint32_t width = side(area.height(), model.width(), model.height(), area.width());
  const uint32_t height = side(area.width(), model.height(), model.width(), area.height());
  return {(area.width() - width) / 2, (area.height() - height) / 2, width, height};
}

}  // namespace

wire::FrameShape frame_shape(const index::CameraT& camera) {
  return {camera.width * pixel_bytes(camera.format), camera.height,
          has_chroma_plane(camera.format) ? camera.height / 2 : 0};
}

Shape frame_tensor_shape(const index::CameraT& camera) {
  if (has_chroma_plane(camera.format)) return {int64_t{camera.height} * 3 / 2, camera.width};
  return {camera.height, camera.width, pixel_bytes(camera.format)};
}

bool is_sound_camera(const index::PortT& input) {
  const index::CameraT& camera = *input.camera;
  const std::optional<ImageLayout> model = image_layout(camera.shape);
  return camera.format >= index::PixelFormat::MIN && camera.format <= index::PixelFormat::MAX &&
         camera.colour_space >= index::ColourSpace::MIN && camera.colour_space <= index::ColourSpace::MAX &&
         std::max(camera.width, camera.height) <= kMaxFrameSide &&
         (!has_chroma_plane(camera.format) || (camera.width | camera.height) % 2 == 0) &&
         spec_of(input).type == DataType::kUint8 && input.shape == frame_tensor_shape(camera) && model &&
         element_count(camera.shape) > 0 && camera.source && lies_within(*camera.source, camera.width, camera.height) &&
         camera.target && lies_within(*camera.target, model->width, model->height);
}

std::optional<ImageLayout> image_layout(const Shape& shape) {
  if (shape.size() != 3 && shape.size() != 4) return std::nullopt;
  const std::span sizes = std::span(shape).last(3);
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (is_channels(sizes[0]))
    return ImageLayout{sizes[0], static_cast<int>(sizes[1]), static_cast<int>(sizes[2]), false};
  if (is_channels(sizes[2])) return ImageLayout{sizes[2], static_cast<int>(sizes[0]), static_cast<int>(sizes[1]), true};
  return std::nullopt;
}

Fitting fitting(index::ImageFit fit, uint32_t width, uint32_t height, uint32_t new_width, uint32_t new_height) {
  const index::Rectangle from(0, 0, width, height);
  const index::Rectangle to(0, 0, new_width, new_height);
  return {fit == index::ImageFit::Crop ? centred_part(from, to, false) : from,
          fit == index::ImageFit::Letterbox ? centred_part(to, from, true) : to};
}

ColourMatrix colour_matrix(index::ColourSpace space) {
  // The shares of red and blue in luma.
  const auto [red, blue] = space == index::ColourSpace::Bt709 ? std::pair(0.2126, 0.0722) : std::pair(0.299, 0.114);
  const double green = 1 - red - blue;
  const bool is_full = space == index::ColourSpace::Jfif;
  const double luma = is_full ? 1 : 255.0 / 219;
  const double chroma = is_full ? 1 : 255.0 / 224;
  const double from_cr = 2 * (1 - red) * chroma;
  const double from_cb = 2 * (1 - blue) * chroma;
  return {is_full ? 0.0 : 16.0,
          {{luma, 0, from_cr}, {luma, -from_cb * blue / green, -from_cr * red / green}, {luma, from_cb, 0}}};
}

}  // namespace hexane
