#pragma once

#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// 8-bit RGB, in rows from the top.
struct Image {
  static constexpr int kChannels = 3;
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels = {};
  std::vector<uint16_t> deep_pixels = {};  // the same in 16 bits, if its file has so many

  const uint8_t* at(int x, int y) const { return &pixels[(static_cast<size_t>(y) * width + x) * kChannels]; }
};

// Fails for a size beyond the limit.
Image blank_image(int64_t width, int64_t height);

std::vector<uint8_t> encode_png(const Image& image);

// The part of an image that `resized` keeps.
struct Region {
  int left;
  int top;
  int width;
  int height;
};
Region kept_region(const Image& image, int width, int height, bool crop);

// If `crop`, takes the largest middle part that has the right proportions; otherwise stretches.
Image resized(const Image& image, int width, int height, bool crop);

struct ImageFormat {
  std::string_view name;
  std::vector<std::string_view> extensions;
  std::vector<std::string_view> signatures;  // how its files start; '?' is any byte
  Image (*decode)(Bytes) = nullptr;          // none for a format that is known only so that it can be named
};

// By the extension. Null for a file that is no image.
const ImageFormat* image_format_of(const Path& path);

// JPEG, PNG, WebP or BMP, whatever the file is called. It is turned upright as its EXIF data says, and any alpha is
// dropped.
Image decode_image(Bytes file);

}  // namespace hexane
