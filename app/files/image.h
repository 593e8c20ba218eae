// Images: decoding, resizing, and encoding as PNG.
#pragma once

#include <vector>

#include "runtime/package/camera.h"

namespace hexane {

// 8-bit RGB, in rows from the top.
struct Image {
  static constexpr int kChannels = 3;
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels = {};
  std::vector<uint16_t> pixels16 = {};  // the same pixels in 16 bits; empty unless the file has that depth

  const uint8_t* at(int x, int y) const { return &pixels[(static_cast<size_t>(y) * width + x) * kChannels]; }
};

// Fails for a size beyond the limit.
Image blank_image(int64_t width, int64_t height);

std::vector<uint8_t> encode_png(const Image& image);

// The image at another size, by bilinear resizing. What it leaves unfilled is a letterbox's grey.
Image fitted(const Image& image, int width, int height, const Fitting& fitting);

struct ImageFormat {
  std::string_view name;
  std::vector<std::string_view> extensions;
  std::vector<std::string_view> signatures;  // how its files start; '?' is any byte
  Image (*decode)(Bytes) = nullptr;          // null for a format that is listed only to name it in errors
};

// Looks up the path's extension. Null if that is not an image's.
const ImageFormat* image_format_of(const Path& path);

// Decodes JPEG, PNG, WebP or BMP, known by its signature. Applies the EXIF orientation, and drops any alpha.
Image decode_image(Bytes file);

}  // namespace hexane
