#include "app/files/image.h"

#include <png.h>

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#include <stb/stb_image_resize.h>

#include <algorithm>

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

Region kept_region(const Image& image, int width, int height, bool crop) {
  if (!crop) return {0, 0, image.width, image.height};
  const auto part_width = static_cast<int>(std::clamp<int64_t>(int64_t{image.height} * width / height, 1, image.width));
  const auto part_height =
      static_cast<int>(std::clamp<int64_t>(int64_t{image.width} * height / width, 1, image.height));
  return {(image.width - part_width) / 2, (image.height - part_height) / 2, part_width, part_height};
}

Image resized(const Image& image, int width, int height, bool crop) {
  if (image.width == width && image.height == height) return image;
  const Region part = kept_region(image, width, height, crop);
  Image result = blank_image(width, height);
  result.pixels16.resize(image.pixels16.empty() ? 0 : result.pixels.size());
  const size_t first = image.at(part.left, part.top) - image.pixels.data();
  // A triangle filter that widens as it shrinks is the bilinear resize of Pillow, which most models were trained with.
  const auto resize = [&](auto function, const auto& from, auto& to) {
    const int pitch = image.width * Image::kChannels * sizeof(from[0]);
    if (function(&from[first], part.width, part.height, pitch, to.data(), width, height, 0, Image::kChannels,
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
