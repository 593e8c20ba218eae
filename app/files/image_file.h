// Decoding image files.
#pragma once

#include "app/files/image.h"

namespace hexane {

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
