#include "runtime/engines/hvx/conversion.h"

#include <cstring>
#include <ranges>

#include "runtime/base/arrays.h"
#include "runtime/base/element_types.h"
#include "runtime/engines/hvx/arrangement.h"
#include "runtime/package/ranges.h"

namespace hexane::hvx {
namespace {

using wire::kPlaneChannels;

constexpr size_t kTile = 2048;  // elements

// Some elements that are evenly spaced on both sides.
struct Walk {
  size_t size = 1;
  size_t bytes = 0;  // in the tensor
  size_t row = 0;
  size_t column = 0;
};

// None if the tensor's strides cut across the arrangement's.
std::optional<std::vector<Walk>> walks_of(const index::ArrangementT& at, const Shape& shape, const Shape& strides) {
  std::vector<Walk> in_tensor;  // innermost first
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Walk walk{static_cast<size_t>(shape[axis]), static_cast<size_t>(strides[axis])};
    if (walk.size == 1) continue;
    if (!in_tensor.empty() && in_tensor.back().size * in_tensor.back().bytes == walk.bytes) {
      in_tensor.back().size *= walk.size;
    } else {
      in_tensor.push_back(walk);
    }
  }
  std::vector<Walk> walks;
  auto next = in_tensor.begin();
  for (const index::Stride& stride : at.strides | std::views::reverse) {
    for (Walk left{stride.size(), 0, stride.row(), stride.column()}; left.size > 1;) {
      const size_t size = std::min(left.size, next->size);
      if (left.size % size != 0 || next->size % size != 0) return std::nullopt;
      walks.push_back({size, next->bytes, left.row, left.column});
      left = {left.size / size, 0, left.row * size, left.column * size};
      *next = {next->size / size, next->bytes * size};
      if (next->size == 1) ++next;
    }
  }
  return walks;
}

// Turns the caller's numbers into stored integers, and back.
template <typename Code>
struct Codec {
  const index::ValueT& value;
  DataType type;
  float scale;
  int zero_point;
  // Whether each byte of a code is the caller's own byte, as with pixels.
  bool is_verbatim =
      type == DataType::kUint8 && value.bits <= 16 && std::ranges::all_of(std::views::iota(0, 256), [&](int byte) {
        return code_of(static_cast<float>(byte), value.bits) == byte * (value.bits > 8 ? 0x101 : 1);
      });

  uint16_t code_of(float number, int bits) const {
    return rounded_within(number / scale, -zero_point, (1 << bits) - 1 - zero_point) + zero_point;
  }

  void encode(const uint8_t* numbers, size_t step, size_t count, Code* __restrict codes) const {
    with_type(type, [&]<typename T>(T) {
      const auto each = [&](auto convert) {
        const auto* __restrict const from = reinterpret_cast<const T*>(numbers);
        if (step == sizeof(T)) return void(std::transform(from, from + count, codes, convert));
        for (size_t i = 0; i < count; ++i) codes[i] = convert(from[i * step / sizeof(T)]);
      };
      if constexpr (sizeof(Code) == sizeof(uint32_t)) {
        each([&](T number) { return word_of(static_cast<double>(number)); });
      } else {
        if (is_verbatim) return each([](T number) { return static_cast<Code>(static_cast<uint8_t>(number) * 0x101); });
        each([own = *this, bits = value.bits](T number) { return own.code_of(static_cast<float>(number), bits); });
      }
    });
  }

  void decode(const Code* __restrict codes, size_t count, uint8_t* numbers, size_t step) const {
    with_type(type, [&]<typename T>(T) {
      const auto convert = [scale = scale, zero_point = zero_point](Code code) {
        const auto steps = static_cast<int32_t>(code - zero_point);
        return std::is_integral_v<T> ? static_cast<T>(steps) : static_cast<T>(static_cast<float>(steps) * scale);
      };
      auto* __restrict const to = reinterpret_cast<T*>(numbers);
      if (step == sizeof(T)) return void(std::transform(codes, codes + count, to, convert));
      for (size_t i = 0; i < count; ++i) to[i * step / sizeof(T)] = convert(codes[i]);
    });
  }

  Code word_of(double number) const {
    const auto limit = static_cast<double>(value.arrangement->index_limit);
    if (limit > 0 && !(number >= -limit && number < limit))
      fail("'{}' has the index {}, but what it indexes has {} rows", value.name, number, limit);
    return static_cast<int32_t>(std::fmin(std::fmax(number, INT32_MIN), INT32_MAX));
  }
};

// Gives each three bytes a word, four words at a time. Returns how many it has done.
size_t spread_triples(const uint8_t* __restrict bytes, size_t count, uint8_t* __restrict words) {
  using Pairs = uint64_t __attribute__((vector_size(16)));
  constexpr size_t kAtOnce = sizeof(Pairs) / kPlaneChannels;
  const auto pair_at = [&](size_t i) {
    uint64_t pair = 0;
    std::memcpy(&pair, bytes + 3 * i, sizeof(pair));
    return pair;
  };
#pragma GCC unroll 4
  for (size_t i = 0; i + kAtOnce <= count; i += kAtOnce) {
    const Pairs packed{pair_at(i), pair_at(i + 2)};
    const Pairs spread = (packed & UINT32_MAX) | packed >> 24 << 32;
    std::memcpy(words + kPlaneChannels * i, &spread, sizeof(spread));
  }
  return count / kAtOnce * kAtOnce;
}

// `kStores` is towards the program's memory.
template <typename Code, bool kStores>
class Mover {
 public:
  using TensorByte = std::conditional_t<kStores, const uint8_t, uint8_t>;
  using MatrixByte = std::conditional_t<kStores, uint8_t, const uint8_t>;

  Mover(const Codec<Code>& codec, MatrixByte* matrix) : codec_(codec), matrix_(matrix) {}

  void move(std::vector<Walk> walks, TensorByte* tensor) {
    const auto take = [&](auto is_wanted) {
      const auto found = std::ranges::find_if(walks, is_wanted);
      const Walk walk = found != walks.end() ? *found : Walk{};
      if (found != walks.end()) walks.erase(found);
      return walk;
    };
    const auto is_channels = [](const Walk& walk) { return walk.row == 1 && walk.column == 0; };
    const auto keeps_lanes = [&](const Walk& walk) { return walk.row % kPlaneChannels == 0 || is_channels(walk); };
    // A store may then write whole words, since their other bytes are padding.
    const bool is_by_planes = at_.zipped && at_.index_limit == 0 && at_.row % kPlaneChannels == 0 &&
                              std::ranges::all_of(walks, keeps_lanes) && std::ranges::count_if(walks, is_channels) <= 1;
    if (!is_by_planes) {
      const Walk run = take([](const Walk&) { return true; });
      return for_each(walks, {tensor, at_.row, at_.column}, [&](const Place& place) { move_run(place, run); });
    }
    const Walk channels = take(is_channels);
    const Walk pixels = take([](const Walk& walk) { return walk.row == 0 && walk.column == 1; });
    for_each(walks, {tensor, at_.row, at_.column}, [&](const Place& place) {
      channels.bytes == element_bytes_ ? move_interleaved(place, channels, pixels)
                                       : move_planar(place, channels, pixels);
    });
  }

 private:
  struct Place {
    TensorByte* tensor;
    size_t row;
    size_t column;

    Place after(const Walk& walk, size_t steps) const {
      return {tensor + steps * walk.bytes, row + steps * walk.row, column + steps * walk.column};
    }
  };

  static void for_each(std::span<const Walk> walks, const Place& place, const auto& visit) {
    if (walks.empty()) return visit(place);
    for (size_t i = 0; i < walks.back().size; ++i)
      for_each(walks.first(walks.size() - 1), place.after(walks.back(), i), visit);
  }

  MatrixByte* in_matrix(const Place& place, int byte) const {
    return matrix_ + offset_of(at_, place.row, place.column) + byte * at_.byte_plane_pitch;
  }

  // Calls `convert` to move a tile's codes to or from the tensor, and `place` to do so for each of their byte planes.
  void move_tile(size_t codes, const auto& convert, const auto& place) {
    if constexpr (kStores) {
      convert();
    } else {
      std::fill_n(codes_, codes, 0);
    }
    for (int byte = 0; byte < byte_planes_; ++byte) place(byte);
    if constexpr (!kStores) convert();
  }

  void convert(TensorByte* numbers, size_t step, size_t count, Code* codes) const {
    if constexpr (kStores) {
      codec_.encode(numbers, step, count, codes);
    } else {
      codec_.decode(codes, count, numbers, step);
    }
  }

  // Between one byte of each code, and bytes that `offset` finds.
  static void place_bytes(Code* __restrict codes, size_t count, int byte, MatrixByte* __restrict bytes, auto offset) {
    for (size_t i = 0; i < count; ++i) {
      if constexpr (kStores) {
        bytes[offset(i)] = codes[i] >> 8 * byte;
      } else {
        codes[i] |= Code{bytes[offset(i)]} << 8 * byte;
      }
    }
  }

  void move_run(const Place& start, const Walk& run) {
    for (size_t done = 0; done < run.size; done += kTile) {
      const size_t count = std::min(kTile, run.size - done);
      const Place place = start.after(run, done);
      const auto place_run = [&](int byte) {
        if (!at_.zipped && run.row == 0 && run.column == 1)
          return place_bytes(codes_, count, byte, in_matrix(place, byte), std::identity());
        place_bytes(codes_, count, byte, matrix_ + byte * at_.byte_plane_pitch,
                    [&](size_t i) { return offset_of(at_, place.row + i * run.row, place.column + i * run.column); });
      };
      move_tile(count, [&] { convert(place.tensor, run.bytes, count, codes_); }, place_run);
    }
  }

  // The tensor has each channel's pixels together, as in NCHW.
  void move_planar(const Place& start, const Walk& channels, const Walk& pixels) {
    constexpr size_t kPixels = kTile / kPlaneChannels;
    for (size_t channel = 0; channel < channels.size; channel += kPlaneChannels) {
      for (size_t done = 0; done < pixels.size; done += kPixels) {
        const size_t count = std::min(kPixels, pixels.size - done);
        const Place place = start.after(channels, channel).after(pixels, done);
        const auto convert_plane = [&] {
          for (size_t c = 0; c < std::min<size_t>(kPlaneChannels, channels.size - channel); ++c)
            convert(place.after(channels, c).tensor, pixels.bytes, count, codes_ + c * count);
        };
        move_tile(kPlaneChannels * count, convert_plane,
                  [&](int byte) { zip(codes_, count, byte, in_matrix(place, byte)); });
      }
    }
  }

  static void zip(Code* __restrict codes, size_t count, int byte, MatrixByte* __restrict words) {
    for (size_t i = 0; i < count; ++i) {
      uint32_t word = 0;
      if constexpr (!kStores) std::memcpy(&word, words + i * sizeof(word), sizeof(word));
      for (size_t c = 0; c < kPlaneChannels; ++c) {
        if constexpr (kStores) {
          word |= (uint32_t{codes[c * count + i]} >> 8 * byte & 0xff) << 8 * c;
        } else {
          codes[c * count + i] |= (word >> 8 * c & 0xff) << 8 * byte;
        }
      }
      if constexpr (kStores) std::memcpy(words + i * sizeof(word), &word, sizeof(word));
    }
  }

  // The tensor has each pixel's channels together, as in NHWC.
  void move_interleaved(const Place& start, const Walk& channels, const Walk& pixels) {
    constexpr size_t kMostChannels = 64;  // so that a tile has enough pixels to fill cache lines of each plane
    const size_t most = pixels.size > 1 ? kMostChannels : kTile;
    for (size_t channel = 0; channel < channels.size; channel += most) {
      const size_t width = std::min(most, channels.size - channel);
      const size_t tile_pixels = std::bit_floor(kTile / width);
      for (size_t done = 0; done < pixels.size; done += tile_pixels) {
        const size_t count = std::min(tile_pixels, pixels.size - done);
        const Place place = start.after(channels, channel).after(pixels, done);
        const bool is_dense = pixels.bytes == width * element_bytes_;
        if constexpr (kStores) {
          if (codec_.is_verbatim && is_dense) {
            // Words run over the last pixel, so the tile is copied first if the caller's memory may end there.
            const bool has_more = (pixels.size - done - count) * width >= kPlaneChannels;
            const uint8_t* bytes =
                has_more ? place.tensor : static_cast<uint8_t*>(std::memcpy(bytes_, place.tensor, count * width));
            for (int byte = 0; byte < byte_planes_; ++byte) place_words(bytes, place, count, width, byte);
            continue;
          }
        }
        const auto convert_pixels = [&] {
          if (is_dense) return convert(place.tensor, element_bytes_, count * width, codes_);
          for (size_t i = 0; i < count; ++i)
            convert(place.after(pixels, i).tensor, element_bytes_, width, codes_ + i * width);
        };
        move_tile(count * width, convert_pixels, [&](int byte) {
          if constexpr (kStores) place_bytes(codes_, count * width, byte, bytes_, std::identity());
          place_words(bytes_, place, count, width, byte);
          if constexpr (!kStores) place_bytes(codes_, count * width, byte, bytes_, std::identity());
        });
      }
    }
  }

  // Between a tile's bytes and one byte plane. A pixel's last word may run over into the next pixel's bytes. So that
  // plane is read first, and mended after.
  void place_words(TensorByte* interleaved, const Place& place, size_t pixels, size_t width, int byte) {
    for (size_t plane = wire::ceil_div(width, kPlaneChannels); plane-- > 0;) {
      MatrixByte* __restrict const words = in_matrix(place, byte) + plane * at_.pitch;
      TensorByte* __restrict const bytes = interleaved + plane * kPlaneChannels;
      size_t i = 0;
      if constexpr (kStores) i = width == 3 ? spread_triples(bytes, pixels, words) : 0;
#pragma GCC unroll 8
      for (; i < pixels; ++i) {
        if constexpr (kStores) {
          std::memcpy(words + i * kPlaneChannels, bytes + i * width, kPlaneChannels);
        } else {
          std::memcpy(bytes + i * width, words + i * kPlaneChannels, kPlaneChannels);
        }
      }
    }
  }

  const Codec<Code>& codec_;
  MatrixByte* const matrix_;
  const index::ArrangementT& at_ = *codec_.value.arrangement;
  const int byte_planes_ = codec_.value.bits / 8;
  const size_t element_bytes_ = info(codec_.type).size;
  Code codes_[kTile] = {};
  uint8_t bytes_[kTile + kPlaneChannels] = {};
};

template <bool kStores>
void convert(const index::ValueT& value, auto* tensor, const BufferLayout& layout, auto* matrix) {
  const DataType type = layout.is_quantised ? quantised_type(value) : static_cast<DataType>(value.type);
  const Shape dense = byte_strides(value.shape, info(type).size);
  const auto walks = walks_of(*value.arrangement, value.shape, layout.strides.empty() ? dense : layout.strides);
  if (!walks) {
    Tensor copy(type, value.shape);
    uint8_t* const bytes = copy.values<uint8_t>().data();
    if constexpr (kStores) copy_strided(value.shape, info(type).size, {tensor, layout.strides}, {bytes, dense});
    convert<kStores>(value, bytes, {.is_quantised = layout.is_quantised}, matrix);
    if constexpr (!kStores) copy_strided(value.shape, info(type).size, {bytes, dense}, {tensor, layout.strides});
    return;
  }
  const auto move = [&]<typename Code>(Code) {
    const Codec<Code> codec{value, type, layout.is_quantised ? 1 : value.scales[0],
                            layout.is_quantised ? 0 : value.zero_point};
    Mover<Code, kStores>(codec, matrix).move(*walks, tensor);
  };
  value.bits > 16 ? move(uint32_t{}) : move(uint16_t{});
}

}  // namespace

void convert_to_stored(const index::ValueT& value, const uint8_t* tensor, const BufferLayout& layout, uint8_t* matrix) {
  convert<true>(value, tensor, layout, matrix);
}

void convert_from_stored(const index::ValueT& value, const uint8_t* matrix, uint8_t* tensor,
                         const BufferLayout& layout) {
  convert<false>(value, tensor, layout, matrix);
}

}  // namespace hexane::hvx
