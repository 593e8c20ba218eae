// GridSample, with a point in each lane. Vectors find the taps and blend them. Scalar loads fetch them, four channels
// to a word.
#include "dsp/kernels.h"
#include "dsp/lanes/integers.h"

namespace hexane::kernels {
namespace {

using wire::GridSample;

constexpr uint32_t kPointsInWord = sizeof(Word) / kPlaneChannels;
constexpr uint32_t kFetchedPlanes = 8;  // at a time, which spares loading the offsets again

// The pixels either side of a position, and their weights in Q31.
struct Neighbours {
  Word pixels[2];
  Word weights[2];
};

[[gnu::always_inline]] inline Neighbours neighbours_of(const GridSample& command, const GridSample::Axis& axis,
                                                       Word coordinate) {
  const int32_t bits = command.fraction_bits;
  const int32_t half = 1 << (bits - 1);
  const auto last = static_cast<int32_t>(axis.size - 1);
  Word position = Scaler(axis.factor)(coordinate) + word(last * half);
  // Ties go to the even pixel.
  if (command.nearest != 0) position = (position + word(half - 1) + (position >> bits & word(1))) >> bits << bits;
  if (command.padding >= GridSample::kReflectAtEdges) {
    const int32_t margin = command.padding == GridSample::kReflectAtEdges ? half : 0;
    position += word(margin);
    position = larger(position, -position);
    for (int32_t fold = command.folds; fold-- > 0;)
      position = smaller(position, word(((last << bits) + 2 * margin) << (fold + 1)) - position);
    position -= word(margin);
  }
  if (command.padding != GridSample::kZeros) position = smaller(larger(position, word(0)), word(last << bits));

  const Word fraction = (position & word(2 * half - 1)) << (31 - bits);
  Neighbours result{{position >> bits, (position >> bits) + word(1)}, {word(INT32_MAX) - fraction, fraction}};
  for (uint32_t side = 0; side < 2; ++side) {
    const Word inside = smaller(larger(result.pixels[side], word(0)), word(last));
    result.weights[side] &= ~nonzero_mask(inside ^ result.pixels[side]);
    result.pixels[side] = inside;
  }
  return result;
}

// Reads offsets[taps][points], and writes words[lines][taps][points].
template <uint32_t kTaps>
[[gnu::noinline]] void fetch_taps(const uint8_t* __restrict image, uint32_t pitch, uint32_t lines,
                                  const uint32_t* __restrict offsets, uint32_t* __restrict words) {
  for (uint32_t point = 0; point < kPointsInWord; ++point) {
    const uint8_t* line = image;
    uint32_t* next = words + point;
    for (uint32_t i = 0; i < lines; ++i, line += pitch, next += kTaps * kPointsInWord) {
      for (uint32_t tap = 0; tap < kTaps; ++tap)
        next[tap * kPointsInWord] = *reinterpret_cast<const uint32_t*>(line + offsets[tap * kPointsInWord + point]);
    }
  }
}

// The byte planes are a constant, since clang 22 miscompiles a choice between the two addresses in `taps`.
template <uint32_t kTaps, uint32_t kBytePlanes>
void sample(const GridSample& command, const Memory& memory, uint32_t image, uint32_t offset) {
  const Quad point = Reader(command.grid)(command.grid.line(memory, image) + offset);
  const Neighbours x = neighbours_of(command, command.axes[0], point.channel[0]);
  const Neighbours y = neighbours_of(command, command.axes[1], point.channel[1]);
  Word offsets[kTaps];
  Word weights[kTaps];
  for (uint32_t tap = 0; tap < kTaps; ++tap) {
    offsets[tap] = (y.pixels[tap / 2] * word(static_cast<int32_t>(command.axes[0].size)) + x.pixels[tap % 2]) << 2;
    weights[tap] = times(y.weights[tap / 2], x.weights[tap % 2]);
  }

  const Reader read(command.input);
  const Writer write(command.output);
  const Scaler scale(command.factor);
  for (uint32_t first = 0; first < command.planes; first += kFetchedPlanes) {
    const uint32_t count = command.planes - first < kFetchedPlanes ? command.planes - first : kFetchedPlanes;
    const uint32_t line = image * command.planes + first;
    Word taps[kBytePlanes][kFetchedPlanes][kTaps];
    asm volatile("" : : "r"(offsets), "r"(taps) : "memory");  // both are Words here, and numbers in the call
    for (uint32_t byte = 0; byte < kBytePlanes; ++byte) {
      fetch_taps<kTaps>(command.input.line(memory, line) + byte * command.input.high, command.input.pitch, count,
                        reinterpret_cast<const uint32_t*>(offsets), reinterpret_cast<uint32_t*>(taps[byte]));
    }
    asm volatile("" : : : "memory");
    for (uint32_t plane = 0; plane < count; ++plane) {
      Quad sums{};
      for (uint32_t tap = 0; tap < kTaps; ++tap) {
        const Quad values = read(taps[0][plane][tap], taps[kBytePlanes - 1][plane][tap]);
        each_channel(
            [&](int c) { sums.channel[c] += times(values.channel[c] << GridSample::kResultBits, weights[tap]); });
      }
      each_channel([&](int c) { sums.channel[c] = scale(sums.channel[c]); });
      write(command.output.line(memory, line + plane) + offset, sums);
    }
  }
}

}  // namespace

void run(const GridSample& command, const Memory& memory, Share share) {
  const bool is_wide = command.input.high != 0;
  const auto sample_points =
      command.nearest != 0 ? (is_wide ? sample<1, 2> : sample<1, 1>) : (is_wide ? sample<4, 2> : sample<4, 1>);
  for_each_part(share, command.images, command.vectors, [&](uint32_t image, uint32_t begin, uint32_t end) {
    for (uint32_t offset = begin; offset < end; offset += sizeof(Word)) sample_points(command, memory, image, offset);
  });
}

}  // namespace hexane::kernels
