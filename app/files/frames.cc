#include "app/files/frames.h"

#include <Eigen/Dense>
#include <cmath>
#include <utility>

#include "runtime/base/quantisation.h"

namespace hexane {
namespace {

using Colour = Eigen::Vector3f;
using Pixel = Eigen::Matrix<uint8_t, 3, 1>;

// Converts between YCbCr and RGB.
struct Colours {
  explicit Colours(index::ColourSpace space) {
    const ColourMatrix matrix = colour_matrix(space);
    to_rgb = Eigen::Matrix<double, 3, 3, Eigen::RowMajor>(&matrix.rows[0][0]).cast<float>();
    from_rgb = to_rgb.inverse();
    zero = {static_cast<float>(matrix.black), 128, 128};
  }

  Eigen::Matrix3f to_rgb;
  Eigen::Matrix3f from_rgb;
  Colour zero;
};

uint8_t level(float value) { return rounded_within(value, 0, UINT8_MAX); }

// Where each channel of a pixel is in a frame: red, green and blue, or luma, Cb and Cr.
std::array<size_t, 3> places_of(const index::CameraT& camera, size_t x, size_t y) {
  const size_t first = (y * camera.width + x) * pixel_bytes(camera.format);
  if (camera.format == index::PixelFormat::Bgr) return {first + 2, first + 1, first};
  if (!has_chroma_plane(camera.format)) return {first, first + 1, first + 2};
  const size_t chroma = (camera.height + y / 2) * camera.width + x / 2 * 2;
  const size_t swap = camera.format == index::PixelFormat::Nv21 ? 1 : 0;
  return {first, chroma + swap, chroma + 1 - swap};
}

bool is_a_frame(const Image& image, const index::CameraT& camera) {
  return std::cmp_equal(image.width, camera.width) && std::cmp_equal(image.height, camera.height);
}

Fitting fitting_to_source(const Image& photograph, const index::CameraT& camera, index::ImageFit fit) {
  return fitting(fit, photograph.width, photograph.height, camera.source->width(), camera.source->height());
}

}  // namespace

Tensor encode_frame(const Image& image, const index::CameraT& camera) {
  Tensor frame(DataType::kUint8, frame_tensor_shape(camera));
  const std::span bytes = frame.values<uint8_t>();
  std::ranges::fill(bytes, UINT8_MAX);  // for alpha
  const Colours colours(camera.colour_space);
  const auto rgb = [&](int x, int y) -> Colour { return Pixel(image.at(x, y)).cast<float>(); };
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const std::array places = places_of(camera, x, y);
      if (!has_chroma_plane(camera.format)) {
        for (int c = 0; c < Image::kChannels; ++c) bytes[places[c]] = image.at(x, y)[c];
        continue;
      }
      bytes[places[0]] = level(colours.from_rgb.row(0).dot(rgb(x, y)) + colours.zero[0]);
      if (x % 2 != 0 || y % 2 != 0) continue;
      const Colour mean = (rgb(x, y) + rgb(x + 1, y) + rgb(x, y + 1) + rgb(x + 1, y + 1)) / 4;
      for (const int c : {1, 2}) bytes[places[c]] = level(colours.from_rgb.row(c).dot(mean) + colours.zero[c]);
    }
  }
  return frame;
}

Image decode_frame(Bytes frame, const index::CameraT& camera) {
  Image image = blank_image(camera.width, camera.height);
  const Colours colours(camera.colour_space);
  uint8_t* pixel = image.pixels.data();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const std::array places = places_of(camera, x, y);
      Colour colour = Pixel(frame[places[0]], frame[places[1]], frame[places[2]]).cast<float>();
      if (has_chroma_plane(camera.format)) colour = colours.to_rgb * (colour - colours.zero);
      for (const float value : colour) *pixel++ = level(value);
    }
  }
  return image;
}

Tensor frame_showing(const Image& photograph, const index::CameraT& camera, index::ImageFit fit) {
  if (is_a_frame(photograph, camera)) return encode_frame(photograph, camera);
  auto [source, target] = fitting_to_source(photograph, camera, fit);
  target = {camera.source->left() + target.left(), camera.source->top() + target.top(), target.width(),
            target.height()};
  return encode_frame(
      fitted(photograph, static_cast<int>(camera.width), static_cast<int>(camera.height), {source, target}), camera);
}

Fitting fitting_through(const Image& photograph, const index::CameraT& camera, index::ImageFit fit) {
  const index::Rectangle& from = *camera.source;
  const index::Rectangle& to = *camera.target;
  if (is_a_frame(photograph, camera)) return {from, to};
  const auto [source, in_frame] = fitting_to_source(photograph, camera, fit);
  const auto across = [&](uint32_t x) {
    return static_cast<uint32_t>(std::lround(1.0 * x * to.width() / from.width()));
  };
  const auto down = [&](uint32_t y) {
    return static_cast<uint32_t>(std::lround(1.0 * y * to.height() / from.height()));
  };
  const uint32_t width = std::max(across(in_frame.width()), 1U);
  const uint32_t height = std::max(down(in_frame.height()), 1U);
  return {source,
          {to.left() + std::min(across(in_frame.left()), to.width() - width),
           to.top() + std::min(down(in_frame.top()), to.height() - height), width, height}};
}

}  // namespace hexane
