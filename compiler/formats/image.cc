#include "compiler/formats/image.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#include <stb/stb_image_resize.h>

#include <algorithm>

#include "runtime/base/error.h"

namespace hexane {
namespace {

Image blank(int64_t width, int64_t height) {
  constexpr int64_t kMaxPixels = 1 << 28;
  if (width < 1 || height < 1 || width * height > kMaxPixels) {
    fail("the image is {}x{}; it must have from 1 to {} pixels", width, height, kMaxPixels);
  }
  return {static_cast<int>(width), static_cast<int>(height), std::vector<uint8_t>(width * height * Image::kChannels)};
}

Image decode_jpeg(Bytes file) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0) fail("cannot decode the JPEG: {}", tjGetErrorStr2(decoder.get()));
  };
  int width = 0;
  int height = 0;
  int unused = 0;
  check(tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height, &unused, &unused));
  Image image = blank(width, height);
  check(tjDecompress2(decoder.get(), file.data(), file.size(), image.pixels.data(), width, 0, height, TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  return image;
}

Image decode_png(Bytes file) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_imagep)> cleanup(&png, png_image_free);
  const auto check = [&](int status) {
    if (status == 0) fail("cannot decode the PNG: {}", png.message);
  };
  check(png_image_begin_read_from_memory(&png, file.data(), file.size()));
  Image image = blank(png.width, png.height);
  png.format = PNG_FORMAT_RGBA;  // asking for RGB would blend with a background
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  std::vector<uint8_t> rgba(image.pixels.size() / 3 * 4);
  check(png_image_finish_read(&png, nullptr, rgba.data(), 0, nullptr));
  for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = rgba[i / 3 * 4 + i % 3];
  return image;
}

int exif_orientation(Bytes file) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new_from_data(file.data(), file.size()),
                                                            exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  return entry != nullptr && entry->size >= 2 ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get())) : 1;
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool swap_axes = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result = swap_axes ? blank(image.height, image.width) : blank(image.width, image.height);
  auto next = result.pixels.begin();
  for (int row = 0; row < result.height; ++row) {
    for (int column = 0; column < result.width; ++column) {
      const int x = swap_axes ? row : column;
      const int y = swap_axes ? column : row;
      next = std::copy_n(image.at(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y),
                         Image::kChannels, next);
    }
  }
  return result;
}

}  // namespace

Image decode_image(Bytes file) {
  if (as_text(file).starts_with("\xff\xd8")) return upright(decode_jpeg(file), exif_orientation(file));
  if (as_text(file).starts_with("\x89PNG")) return decode_png(file);
  fail("not a JPEG or PNG image, nor a .npy or .npz array");
}

Image resized(const Image& image, int width, int height, bool crop) {
  if (image.width == width && image.height == height) return image;
  const int64_t part_width =
      crop ? std::clamp<int64_t>(int64_t{image.height} * width / height, 1, image.width) : image.width;
  const int64_t part_height =
      crop ? std::clamp<int64_t>(int64_t{image.width} * height / width, 1, image.height) : image.height;
  Image result = blank(width, height);
  // A triangle filter that widens as it shrinks is the bilinear resize of Pillow, which most models were trained with.
  if (stbir_resize_uint8_generic(image.at((image.width - part_width) / 2, (image.height - part_height) / 2), part_width,
                                 part_height, image.width * Image::kChannels, result.pixels.data(), width, height, 0,
                                 Image::kChannels, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                                 STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    throw std::bad_alloc();
  }
  return result;
}

}  // namespace hexane
