#include "app/picture.h"

#include <cmath>

#include "runtime/base/arrays.h"
#include "runtime/package/ranges.h"

namespace hexane {
namespace {

// The level, from 0 to 255, that a number in a channel stands for.
using Scaling = std::function<float(float number, size_t channel)>;

// The mean of some levels, and their spread.
std::pair<double, double> tone_of(const auto& levels) {
  double sum = 0;
  double squares = 0;
  for (const double level : levels) {
    sum += level;
    squares += level * level;
  }
  const auto count = static_cast<double>(levels.size());
  return {sum / count, std::sqrt(std::max(squares / count - sum * sum / count / count, 0.0))};
}

// In the order of an Image.
std::vector<float> levels_of(const Tensor& numbers, const ImageLayout& layout, const Scaling& scaling) {
  const size_t pixels = static_cast<size_t>(layout.width) * layout.height;
  std::vector<float> levels(pixels * Image::kChannels);
  for (size_t i = 0; i < levels.size(); ++i) {
    const size_t pixel = i / Image::kChannels;
    const size_t channel = i % Image::kChannels % layout.channels;
    const size_t at = layout.channels_last ? pixel * layout.channels + channel : channel * pixels + pixel;
    levels[i] = scaling(numbers.values<float>()[at], channel);
  }
  return levels;
}

// A model does not say how its picture is scaled. These are the usual ways, and the one is taken that looks most like
// the photograph, or else like any photograph.
std::vector<float> likeliest_levels(const Tensor& numbers, const ImageLayout& layout, const Photograph* photograph,
                                    const index::PreprocessingT& given) {
  const Scaling scalings[] = {[](float x, size_t) { return 255 * x; }, [](float x, size_t) { return x; },
                              [](float x, size_t) { return 127.5F * (x + 1); },
                              [&](float x, size_t c) {
                                return 255 * (x * given.std[c % given.std.size()] + given.mean[c % given.mean.size()]);
                              }};
  const auto [mean, spread] = photograph != nullptr ? tone_of(photograph->image.pixels) : std::pair(115.0, 60.0);
  const auto distance = [&](const Scaling& scaling) {
    const std::vector<float> levels = levels_of(numbers, layout, scaling);
    const auto [own_mean, own_spread] = tone_of(levels);
    const auto clipped = std::ranges::count_if(levels, [](float level) { return level < -25 || level > 280; });
    return std::abs(own_mean - mean) + std::abs(own_spread - spread) +
           255 * static_cast<double>(clipped) / static_cast<double>(levels.size());
  };
  return levels_of(numbers, layout, scalings[std::ranges::min_element(scalings, {}, distance) - scalings]);
}

}  // namespace

std::optional<Image> picture_of(const Tensor& output, const Photograph* photograph,
                                const index::PreprocessingT& preprocessing) {
  constexpr int kLeastSide = 16;
  const Shape& shape = output.shape();
  const std::optional<ImageLayout> layout = image_layout(shape);
  const bool is_bytes = output.type() == DataType::kUint8;
  if (!layout || std::min(layout->width, layout->height) < kLeastSide || output.bytes().empty() ||
      (!is_bytes && info(output.type()).kind != 'f'))
    return std::nullopt;
  // Many a matrix could pass for a grey picture, so one must have the photograph's proportions.
  const std::optional<ImageLayout> seen =
      photograph != nullptr ? image_layout(photograph->input.shape()) : std::nullopt;
  const bool is_in_proportion =
      seen && std::abs(1.0 * layout->width * seen->height / seen->width / layout->height - 1) < 0.1;
  if (layout->channels == 1 && !is_in_proportion) return std::nullopt;

  const Tensor numbers = converted(output, DataType::kFloat32);
  const ValueRange range = extent_of(numbers).finite;
  const Scaling as_they_are = [](float x, size_t) { return x; };
  const Scaling stretched = [&](float x, size_t) { return static_cast<float>(255 * (x - range.low) / range.span()); };
  const std::vector<float> levels = is_bytes ? levels_of(numbers, *layout, as_they_are)
                                    : seen && layout->channels < seen->channels
                                        ? levels_of(numbers, *layout, stretched)
                                        : likeliest_levels(numbers, *layout, photograph, preprocessing);
  Image image = blank_image(layout->width, layout->height);
  std::ranges::transform(levels, image.pixels.begin(), [](float level) { return rounded_within(level, 0, UINT8_MAX); });
  return image;
}

}  // namespace hexane
