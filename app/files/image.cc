#include "app/files/image.h"

#include <png.h>

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <utility>

#include "runtime/base/error.h"

namespace hexane {

Image blank_image(int64_t width, int64_t height) {
  constexpr int64_t kMaxPixels = 1 << 28;
  if (width < 1 || height < 1 || height > kMaxPixels / width) {
    fail("the image is {}x{}; it must have from 1 to {} pixels", width, height, kMaxPixels);
  }
  return {static_cast<int>(width), static_cast<int>(height), std::vector<uint8_t>(width * height * Image::kChannels)};
}

std::vector<uint8_t> encode_png(const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = image.width;
  png.height = image.height;
  png.format = PNG_FORMAT_RGB;
  png.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<uint8_t> bytes(size);
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0)
    fail("cannot encode a PNG image: {}", png.message);
  bytes.resize(size);
  return bytes;
}

Image fitted(const Image& image, int width, int height, const Fitting& fitting) {
  const auto& [source, target] = fitting;
  const auto is_all = [](const index::Rectangle& part, int across, int down) {
    return std::cmp_equal(part.width(), across) && std::cmp_equal(part.height(), down);
  };
  if (image.width == width && image.height == height && is_all(source, width, height) && is_all(target, width, height))
    return image;
  Image result = blank_image(width, height);
  std::ranges::fill(result.pixels, kLetterboxGrey);
  result.pixels16.resize(image.pixels16.empty() ? 0 : result.pixels.size(), kLetterboxGrey * 257);
  const auto start_of = [](const index::Rectangle& part, size_t across) {
    return (part.top() * across + part.left()) * Image::kChannels;
  };
  // A triangle filter that widens as it shrinks is the bilinear resize of Pillow, which most models were trained with.
  const auto resize = [&](auto function, const auto& from, auto& to) {
    const int pixel_bytes = Image::kChannels * sizeof(from[0]);
    if (function(&from[start_of(source, image.width)], source.width(), source.height(), image.width * pixel_bytes,
                 &to[start_of(target, width)], target.width(), target.height(), width * pixel_bytes, Image::kChannels,
                 STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR,
                 nullptr) == 0) {
      throw std::bad_alloc();
    }
  };
  resize(stbir_resize_uint8_generic, image.pixels, result.pixels);
  if (!image.pixels16.empty()) resize(stbir_resize_uint16_generic, image.pixels16, result.pixels16);
  return result;
}

}  // namespace hexane
