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

}  // namespace hexane
