#include "compiler/formats/image.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <array>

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
  result.deep_pixels.resize(image.deep_pixels.size());
  size_t to = 0;
  for (int row = 0; row < result.height; ++row) {
    for (int column = 0; column < result.width; ++column, to += Image::kChannels) {
      const int x = swap_axes ? row : column;
      const int y = swap_axes ? column : row;
      const size_t from =
          image.at(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y) - image.pixels.data();
      std::copy_n(&image.pixels[from], Image::kChannels, &result.pixels[to]);
      if (!image.deep_pixels.empty()) std::copy_n(&image.deep_pixels[from], Image::kChannels, &result.deep_pixels[to]);
    }
  }
  return result;
}

Image decode_jpeg(Bytes file) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    // Some cameras leave stray bytes between the markers, which harms no pixel.
    const std::string_view problem = tjGetErrorStr2(decoder.get());
    if (status != 0 && (tjGetErrorCode(decoder.get()) != TJERR_WARNING || problem.find("extraneous") == problem.npos))
      fail("cannot decode the JPEG: {}", problem);
  };
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height, &subsampling, &colours));
  Image image = blank(width, height);
  const auto decode = [&](std::vector<uint8_t>& pixels, TJPF format) {
    check(tjDecompress2(decoder.get(), file.data(), file.size(), pixels.data(), width, 0, height, format,
                        TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  };
  if (colours == TJCS_CMYK || colours == TJCS_YCCK) {
    std::vector<uint8_t> inks(image.pixels.size() / 3 * 4);  // inverted, as Adobe and everyone since writes them
    decode(inks, TJPF_CMYK);
    for (size_t i = 0; i < image.pixels.size(); ++i)
      image.pixels[i] = (inks[i / 3 * 4 + i % 3] * inks[i / 3 * 4 + 3] + 127) / 255;
  } else {
    decode(image.pixels, TJPF_RGB);
  }
  return upright(std::move(image), exif_orientation(file));
}

// Not by libpng's simplified API, which corrects gamma; the libraries that models are trained with do not.
Image decode_png(Bytes file) {
  struct Reader {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, png_const_charp message) { fail("cannot decode the PNG: {}", message); },
        [](png_structp, png_const_charp) {});
    png_infop facts = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &facts, nullptr); }
  };
  const Reader reader;
  png_structp png = reader.png;
  if (reader.facts == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &file, [](png_structp from, png_bytep data, size_t size) {
    Bytes& rest = *static_cast<Bytes*>(png_get_io_ptr(from));
    if (size > rest.size()) png_error(from, "it is truncated");
    std::ranges::copy(rest.first(size), data);
    rest = rest.subspan(size);
  });
  png_read_info(png, reader.facts);
  Image image = blank(png_get_image_width(png, reader.facts), png_get_image_height(png, reader.facts));
  const bool is_deep = png_get_bit_depth(png, reader.facts) == 16;
  if (is_deep) image.deep_pixels.resize(image.pixels.size());
  png_set_expand(png);
  png_set_swap(png);  // to little-endian
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  std::vector<png_bytep> rows(image.height);
  for (size_t y = 0; y < rows.size(); ++y) {
    const size_t first = y * image.width * Image::kChannels;
    rows[y] = is_deep ? reinterpret_cast<png_bytep>(&image.deep_pixels[first]) : &image.pixels[first];
  }
  png_read_image(png, rows.data());
  std::ranges::transform(image.deep_pixels, image.pixels.begin(), [](int level) { return (level + 128) / 257; });

  std::vector<uint8_t> exif{'E', 'x', 'i', 'f', 0, 0};
  png_bytep chunk = nullptr;
  png_uint_32 size = 0;
  if (png_get_eXIf_1(png, reader.facts, &size, &chunk) != 0) std::copy_n(chunk, size, std::back_inserter(exif));
  return upright(std::move(image), exif_orientation(exif));
}

}  // namespace

Image decode_image(Bytes file) {
  if (as_text(file).starts_with("\xff\xd8")) return decode_jpeg(file);
  if (as_text(file).starts_with("\x89PNG")) return decode_png(file);
  fail("not a JPEG or PNG image, nor a .npy, .npz or .raw array; a list of such files goes after --input-list");
}

void write_png(const Path& path, const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = image.width;
  png.height = image.height;
  png.format = PNG_FORMAT_RGB;
  png.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<uint8_t> bytes(size);
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0)
    fail("cannot write {}: {}", path.string(), png.message);
  write_file(path, std::array{Bytes(bytes).first(size)});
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
  Image result = blank(width, height);
  result.deep_pixels.resize(image.deep_pixels.empty() ? 0 : result.pixels.size());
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
  if (!image.deep_pixels.empty()) resize(stbir_resize_uint16_generic, image.deep_pixels, result.deep_pixels);
  return result;
}

}  // namespace hexane
