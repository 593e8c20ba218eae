// Decodes JPEG, PNG, WebP and BMP files, and refuses any that is truncated.
#include <cstdio>  // before jpeglib.h, which needs FILE

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <libexif/exif-data.h>
#include <png.h>
#include <webp/decode.h>
#include <webp/demux.h>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_FAILURE_STRINGS
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <iomanip>
#include <optional>
#include <sstream>

#include "app/files/image.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifMark = "Exif\0\0"sv;

// The EXIF data may start with its marker, or just after it.
std::optional<int> exif_orientation(Bytes data) {
  std::string marked(as_text(data));
  if (!marked.starts_with(kExifMark)) marked.insert(0, kExifMark);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(bytes_of(marked).data(), marked.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return std::nullopt;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool swap_axes = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result = swap_axes ? blank_image(image.height, image.width) : blank_image(image.width, image.height);
  result.pixels16.resize(image.pixels16.size());
  size_t to = 0;
  for (int row = 0; row < result.height; ++row) {
    for (int column = 0; column < result.width; ++column, to += Image::kChannels) {
      const int x = swap_axes ? row : column;
      const int y = swap_axes ? column : row;
      const size_t from =
          image.at(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y) - image.pixels.data();
      std::copy_n(&image.pixels[from], Image::kChannels, &result.pixels[to]);
      if (!image.pixels16.empty()) std::copy_n(&image.pixels16[from], Image::kChannels, &result.pixels16[to]);
    }
  }
  return result;
}

// Tells libjpeg's harmless warnings from those that mean lost pixels, which takes seeing every one. TurboJPEG's API
// reports only the first.
class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = refuse;
    errors_.emit_message = on_message;
    jpeg_create_decompress(&jpeg_);
    jpeg_.client_data = this;
    jpeg_.progress = &monitor_;
    monitor_.progress_monitor = limit_scans;
    jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_app1);
  }
  JpegReader(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Image read(Bytes file) {
    jpeg_mem_src(&jpeg_, file.data(), file.size());
    jpeg_read_header(&jpeg_, TRUE);
    Image image = blank_image(jpeg_.image_width, jpeg_.image_height);
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    if (has_ended_early_ && !has_every_scan()) refuse_truncated();

    const size_t pitch = static_cast<size_t>(image.width) * Image::kChannels;
    std::vector<uint8_t> cmyk(pitch / 3 * 4);  // stored inverted, by Adobe's convention
    for (size_t first = 0; first < image.pixels.size(); first += pitch) {
      JSAMPROW row = is_cmyk ? cmyk.data() : &image.pixels[first];
      jpeg_read_scanlines(&jpeg_, &row, 1);
      for (size_t i = 0; is_cmyk && i < pitch; ++i)
        image.pixels[first + i] = (cmyk[i / 3 * 4 + i % 3] * cmyk[i / 3 * 4 + 3] + 127) / 255;
    }
    // Arithmetic coding takes the end of its data for zeros, without a warning.
    if (has_ended_early_ && jpeg_.arith_code) refuse_truncated();
    jpeg_finish_decompress(&jpeg_);
    // A download that was cut off may have its full length, and the zeros at its end pass for pixels.
    if (has_ended_early_ && as_text(file).ends_with("\0\0\0\0\0\0\0\0"sv)) refuse_truncated();
    return upright(std::move(image), orientation_.value_or(1));
  }

 private:
  static JpegReader& reader_of(auto jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void refuse_truncated() { fail("cannot decode the JPEG: it is truncated; copy it again"); }

  [[noreturn]] static void refuse(j_common_ptr jpeg) {
    if (reader_of(jpeg).has_ended_early_) refuse_truncated();
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    fail("cannot decode the JPEG: {}", message.data());
  }

  static void on_message(j_common_ptr jpeg, int) {
    constexpr std::array kLostPixels{JWRN_ARITH_BAD_CODE, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
    if (std::ranges::count(kLostPixels, jpeg->err->msg_code) > 0) refuse(jpeg);
    if (jpeg->err->msg_code == JWRN_JPEG_EOF) reader_of(jpeg).has_ended_early_ = true;  // or only lacks its end marker
  }

  // Bounds the time: a scan of a few bytes can cost a pass over the whole image.
  static void limit_scans(j_common_ptr jpeg) {
    constexpr int kMaxScans = 500;
    if (reader_of(jpeg).jpeg_.input_scan_number > kMaxScans) fail("the JPEG has over the limit of {} scans", kMaxScans);
  }

  // Reads the orientation from an APP1 segment, which may hold EXIF or XMP.
  static boolean on_app1(j_decompress_ptr jpeg) {
    const Bytes rest(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer);
    if (rest.size() < 2) return TRUE;
    const size_t length = std::clamp<size_t>(rest[0] << 8 | rest[1], 2, rest.size());
    const Bytes data = rest.first(length).subspan(2);
    std::optional<int>& orientation = reader_of(jpeg).orientation_;
    if (!orientation && as_text(data).starts_with(kExifMark)) orientation = exif_orientation(data);
    jpeg->src->skip_input_data(jpeg, static_cast<long>(length));
    return TRUE;
  }

  // A file that is cut between two scans lacks a colour, or the last bits of some coefficients.
  bool has_every_scan() const {
    for (int c = 0; c < jpeg_.num_components; ++c) {
      if (jpeg_.comp_info[c].quant_table == nullptr) return false;
      if (jpeg_.progressive_mode && std::ranges::count(jpeg_.coef_bits[c], 0) != DCTSIZE2) return false;
    }
    return true;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr monitor_{};
  std::optional<int> orientation_;
  bool has_ended_early_ = false;
};

Image decode_jpeg(Bytes file) { return JpegReader().read(file); }

std::vector<uint8_t> exif_of(png_structp png, png_infop info) {
  png_bytep exif = nullptr;
  png_uint_32 size = 0;
  if (png_get_eXIf_1(png, info, &size, &exif) != 0) return {exif, exif + size};

  // Before PNG had that chunk, ImageMagick and others wrote a text: a name, a length, and lines of hexadecimal.
  png_textp texts = nullptr;
  const int count = png_get_text(png, info, &texts, nullptr);
  std::vector<uint8_t> bytes;
  for (const png_text& text : std::span(texts, count)) {
    if (text.key != "Raw profile type exif"sv && text.key != "Raw profile type APP1"sv) continue;
    std::istringstream words(text.text);
    std::string word;
    words >> word >> word;
    while (words >> std::setw(2) >> word) bytes.push_back(std::strtoul(word.c_str(), nullptr, 16));
  }
  return bytes;
}

// This avoids libpng's simplified API, which corrects gamma; the libraries that models are trained with do not.
Image decode_png(Bytes file) {
  struct Reader {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, png_const_charp message) { fail("cannot decode the PNG: {}", message); },
        [](png_structp, png_const_charp) {});
    png_infop info = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  };
  const Reader reader;
  png_structp png = reader.png;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &file, [](png_structp from, png_bytep data, size_t size) {
    Bytes& rest = *static_cast<Bytes*>(png_get_io_ptr(from));
    if (size > rest.size()) png_error(from, "it is truncated");
    std::ranges::copy(rest.first(size), data);
    rest = rest.subspan(size);
  });
  png_read_info(png, reader.info);
  Image image = blank_image(png_get_image_width(png, reader.info), png_get_image_height(png, reader.info));
  const bool is_16_bit = png_get_bit_depth(png, reader.info) == 16;
  if (is_16_bit) image.pixels16.resize(image.pixels.size());
  png_set_expand(png);
  png_set_swap(png);  // to little-endian
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  std::vector<png_bytep> rows(image.height);
  for (size_t y = 0; y < rows.size(); ++y) {
    const size_t first = y * image.width * Image::kChannels;
    rows[y] = is_16_bit ? reinterpret_cast<png_bytep>(&image.pixels16[first]) : &image.pixels[first];
  }
  png_read_image(png, rows.data());
  std::ranges::transform(image.pixels16, image.pixels.begin(), [](int level) { return (level + 128) / 257; });

  try {
    png_read_end(png, reader.info);  // EXIF may follow the pixels
  } catch (const Error& error) {
    log::debug("after its last pixel: {}", error.what());
  }
  return upright(std::move(image), exif_orientation(exif_of(png, reader.info)).value_or(1));
}

Image decode_webp(Bytes file) {
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPBitstreamFeatures features{};
  if (!chunks || WebPGetFeatures(file.data(), file.size(), &features) != VP8_STATUS_OK)
    fail("cannot decode the WebP: it is truncated or damaged");
  if (features.has_animation != 0) fail("the WebP is an animation; save one of its frames");
  Image image = blank_image(features.width, features.height);
  if (WebPDecodeRGBInto(file.data(), file.size(), image.pixels.data(), image.pixels.size(),
                        image.width * Image::kChannels) == nullptr) {
    fail("cannot decode the WebP: its pixels are damaged");
  }
  WebPChunkIterator exif{};
  WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif);
  return upright(std::move(image), exif_orientation({exif.chunk.bytes, exif.chunk.size}).value_or(1));
}

// stb_image reads missing pixels as black, so the header is first checked against the file's size.
Image decode_bmp(Bytes file) {
  struct [[gnu::packed]] Header {
    char start[10];
    uint32_t pixels_at, info_size;
    int32_t width, height;  // which is negative if the rows run from the top
    uint16_t planes, bits;
    uint32_t compression;
  } header{};
  std::memcpy(&header, file.data(), std::min(sizeof(header), file.size()));
  if (header.info_size == 12) fail("the BMP is of OS/2's kind; save it as a PNG");
  if (header.compression != 0 && header.compression != 3) fail("the BMP is compressed; save it as a PNG");
  Image image = blank_image(header.width, std::abs(int64_t{header.height}));
  const uint64_t end = header.pixels_at + (uint64_t{header.bits} * image.width + 31) / 32 * 4 * image.height;
  const bool has_known_depth = std::ranges::count(std::array{1, 4, 8, 16, 24, 32}, int{header.bits}) > 0;
  if (!has_known_depth || header.pixels_at < 14 + uint64_t{header.info_size} || end > file.size() || end > INT_MAX)
    fail("cannot decode the BMP: it is truncated or damaged");
  int unused = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(file.data(), static_cast<int>(end), &unused, &unused, &unused, Image::kChannels),
      stbi_image_free);
  if (!pixels) fail("the BMP is damaged, or of a kind that Hexane does not read; save it as a PNG");
  std::copy_n(pixels.get(), image.pixels.size(), image.pixels.begin());
  return image;
}

std::span<const ImageFormat> image_formats() {
  static const std::vector<ImageFormat> all{
      {"JPEG", {".jpg", ".jpeg", ".jpe", ".jfif"}, {"\xff\xd8"}, decode_jpeg},
      {"PNG", {".png"}, {"\x89PNG"}, decode_png},
      {"WebP", {".webp"}, {"RIFF????WEBP"}, decode_webp},
      {"BMP", {".bmp"}, {"BM?????????????\0\0\0"sv}, decode_bmp},
      {"GIF", {".gif"}, {"GIF87a", "GIF89a"}},
      {"TIFF", {".tif", ".tiff", ".dng"}, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}},
      {"AVIF", {".avif"}, {"????ftypavi"}},
      {"HEIC", {".heic", ".heif"}, {"????ftyphe", "????ftypmif1"}},
      {"JPEG XL", {".jxl"}, {"\xff\x0a", "????JXL "}},
      {"JPEG 2000", {".jp2"}, {"????jP  "}},
      {"Netpbm", {".pbm", ".pgm", ".ppm", ".pnm"}, {"P4\n", "P5\n", "P6\n"}},
  };
  return all;
}

}  // namespace

const ImageFormat* image_format_of(const Path& path) {
  for (const ImageFormat& format : image_formats()) {
    if (std::ranges::count(format.extensions, lowercase(path.extension().string())) > 0) return &format;
  }
  return nullptr;
}

Image decode_image(Bytes file) {
  const auto starts_with = [&](std::string_view signature) {
    return std::ranges::equal(signature, as_text(file).substr(0, signature.size()),
                              [](char wanted, char found) { return wanted == '?' || wanted == found; });
  };
  for (const ImageFormat& format : image_formats()) {
    if (std::ranges::none_of(format.signatures, starts_with)) continue;
    if (format.decode == nullptr) fail("Hexane does not read {} images; convert it to JPEG or PNG", format.name);
    return format.decode(file);
  }
  fail(
      "not a JPEG or PNG image, a WebP or BMP one, or a .npy, .npz or .raw array; a list of such files goes after "
      "--input-list");
}

}  // namespace hexane
