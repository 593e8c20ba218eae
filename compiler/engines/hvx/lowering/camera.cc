// From a camera's frame to a model's input. Colours are converted last, when there are fewest pixels.
#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"
#include "compiler/ir/camera.h"

namespace hexane::hvx {
namespace {

using wire::MixColours;
using wire::Resample;

constexpr QuantParams kBytes{1, 0, 1};

// A run of pixels along one axis.
struct Span {
  double start;
  double size;
};

// The pixels that one pixel is made of, and their weights.
using RowTaps = std::vector<Resample::Tap>;

// A triangle filter that widens as it shrinks, as Pillow's bilinear resize has. Pixels outside `to` get no taps. Each
// weight takes up the rounding error of those before, so that they add up exactly.
std::vector<RowTaps> resizing_taps(Span from, Span to, int64_t pixels) {
  const double scale = from.size / to.size;
  const double reach = std::max(scale, 1.0);
  std::vector<RowTaps> all(pixels);
  for (int pixel = 0; pixel < to.size; ++pixel) {
    const double centre = from.start + (pixel + 0.5) * scale;
    const auto first = static_cast<int>(std::max(centre - reach, from.start));
    const auto end = static_cast<int>(std::ceil(std::min(centre + reach, from.start + from.size)));
    std::vector<double> sums{0};
    for (int i = first; i < end; ++i)
      sums.push_back(sums.back() + std::max(1 - std::abs(i + 0.5 - centre) / reach, 0.0));
    RowTaps& taps = all[static_cast<size_t>(to.start) + pixel];
    const auto so_far = [&](int i) { return std::lround(Resample::kOne * sums[i - first] / sums.back()); };
    for (int i = first; i < end; ++i) {
      // A weight of one is too large for a byte.
      for (int64_t left = so_far(i + 1) - so_far(i); left > 0; left -= taps.back().weight)
        taps.push_back({static_cast<uint16_t>(i), static_cast<uint16_t>(std::min<int64_t>(left, UINT8_MAX))});
    }
  }
  return all;
}

// Completes a command that has its source, and emits it. A line with no taps is `fill`.
void resample(ProgramBuilder& builder, Resample command, const std::vector<RowTaps>& lines, uint8_t fill,
              const View& output) {
  command.lines = lines.size();
  command.bytes = output.shape.back();
  command.taps = std::ranges::max_element(lines, {}, &RowTaps::size)->size();
  RowTaps table;
  for (const RowTaps& taps : lines) {
    const Resample::Line line{static_cast<uint16_t>(taps.empty() ? fill * Resample::kOne : 0),
                              static_cast<uint16_t>(taps.size())};
    table.push_back(std::bit_cast<Resample::Tap>(line));
    table.insert(table.end(), taps.begin(), taps.end());
    table.resize(table.size() + command.taps - taps.size());
  }
  command.table = builder.add_constant(bytes_of(table));
  command.output = builder.planes(output);
  builder.emit(command);
}

// One of a frame's planes.
struct PixelPlane {
  Resample::Source source;
  uint32_t subsampling;
  uint32_t pixel_bytes;
  std::vector<uint32_t> channels;  // where in a pixel they are, in the order of RGB or YCbCr
  uint8_t grey;                    // of a letterbox
};

std::vector<PixelPlane> planes_of(const index::CameraT& camera) {
  using enum index::PixelFormat;
  if (!has_chroma_plane(camera.format)) {
    const std::vector order = camera.format == Bgr ? std::vector{2U, 1U, 0U} : std::vector{0U, 1U, 2U};
    return {{Resample::kFirstPlane, 1, pixel_bytes(camera.format), order, kLetterboxGrey}};
  }
  const ColourMatrix matrix = colour_matrix(camera.colour_space);
  const auto luma = static_cast<uint8_t>(std::lround(matrix.black + kLetterboxGrey / matrix.rows[0][0]));
  return {{Resample::kFirstPlane, 1, 1, {0}, luma},
          {Resample::kChromaPlane, 2, 2, camera.format == Nv12 ? std::vector{0U, 1U} : std::vector{1U, 0U}, 128}};
}

View plain_matrix(ProgramBuilder& builder, int64_t rows, int64_t columns) {
  return builder.allocate({rows, columns}, layout_of({rows, columns}, "cp", false), kBytes);
}

// The frame at the model's size, in its own colours: [3, height, width].
View resized(ProgramBuilder& builder, uint32_t frame, const index::CameraT& camera, const ImageLayout& image) {
  const index::Rectangle& source = *camera.source;
  const index::Rectangle& target = *camera.target;
  const View columns = plain_matrix(builder, MixColours::kChannels * image.width, image.height);
  int64_t done = 0;
  for (const PixelPlane& plane : planes_of(camera)) {
    const auto span_of = [&](double start, double size) {
      return Span{start / plane.subsampling, size / plane.subsampling};
    };
    const uint32_t first = source.left() / plane.subsampling;
    const uint32_t bytes =
        (wire::ceil_div(source.left() + source.width(), plane.subsampling) - first) * plane.pixel_bytes;
    const View rows = plain_matrix(builder, image.height, bytes);
    Resample down{};
    down.source = plane.source;
    down.frame = frame;
    down.rows = camera.height / plane.subsampling;
    down.first_byte = first * plane.pixel_bytes;
    resample(builder, down,
             resizing_taps(span_of(source.top(), source.height()), {1.0 * target.top(), 1.0 * target.height()},
                           image.height),
             plane.grey, rows);

    const View turned =
        builder.arrange(builder.transposed(rows, {1, 0}), layout_of({bytes, image.height}, "cp", false));
    const std::vector<RowTaps> across =
        resizing_taps(span_of(source.left(), source.width()), {1.0 * target.left(), 1.0 * target.width()}, image.width);
    std::vector<RowTaps> lines;
    for (const uint32_t channel : plane.channels) {
      for (const RowTaps& taps : across) {
        for (Resample::Tap& tap : lines.emplace_back(taps)) tap.row = (tap.row - first) * plane.pixel_bytes + channel;
      }
    }
    const View part = builder.sliced(columns, 0, std::exchange(done, done + std::ssize(lines)), std::ssize(lines));
    Resample along{};
    along.input = builder.planes(turned);
    along.rows = bytes;
    resample(builder, along, lines, plane.grey, part);
  }
  return builder.transposed(columns.reshaped({MixColours::kChannels, image.width, image.height}), {0, 2, 1});
}

// A channel of the model's image, from 0 to 255: the weights of the frame's three channels, and an offset.
std::array<double, 4> level_of(const index::CameraT& camera, const ImageLayout& image, uint32_t channel) {
  constexpr double kLuma[] = {0.299, 0.587, 0.114};
  const bool is_rgb = !has_chroma_plane(camera.format);
  const ColourMatrix matrix =
      is_rgb ? ColourMatrix{0, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}} : colour_matrix(camera.colour_space);
  const double zeros[] = {matrix.black, is_rgb ? 0.0 : 128, is_rgb ? 0.0 : 128};
  std::array<double, 4> level{};
  for (uint32_t colour = 0; colour < MixColours::kChannels; ++colour) {
    const double share = image.channels == 1 ? kLuma[colour] : colour == channel ? 1 : 0;
    for (uint32_t i = 0; i < MixColours::kChannels; ++i) {
      level[i] += share * matrix.rows[colour][i];
      level.back() -= share * matrix.rows[colour][i] * zeros[i];
    }
  }
  return level;
}

void set_channels(const CameraFrame& given, const ImageLayout& image, QuantParams quant, MixColours& command) {
  // No level is beyond this many times 255, even before it is clamped, and nor is any partial sum.
  constexpr double kOvershoot = 8;
  const auto steps_of = [&](uint32_t c, double level) {
    return (level / 255 - given.mean[c % given.mean.size()]) / given.std[c % given.std.size()] / quant.scale +
           quant.zero_point;
  };
  double peak = quant.largest();
  for (uint32_t c = 0; c < image.channels; ++c)
    peak = std::max({peak, std::abs(steps_of(c, 0)), std::abs(steps_of(c, 255))});
  const int bits = std::min<int>(std::ilogb(INT32_MAX / kOvershoot / peak), MixColours::kMaxFractionBits);
  if (bits < 0) refuse("its calibrated range is far too small for images; calibrate on photographs");
  command.fraction_bits = bits;

  for (uint32_t c = 0; c < image.channels; ++c) {
    const std::array level = level_of(given.camera, image, c);
    const auto fixed = [&](double steps) { return static_cast<int32_t>(std::lround(std::ldexp(steps, bits))); };
    const auto stored = [&](double at) {
      return static_cast<uint16_t>(std::clamp<double>(std::round(steps_of(c, at)), 0, quant.largest()));
    };
    const auto weight = [&](size_t i) { return fixed((steps_of(c, level[i]) - steps_of(c, 0)) * 65536 / 257); };
    command.channels[c] = {
        {weight(0), weight(1), weight(2)}, fixed(steps_of(c, level.back()) + 0.5), stored(0), stored(255)};
  }
}

}  // namespace

View lower_camera_frame(const LoweringContext& context) {
  ProgramBuilder& builder = context.builder;
  const CameraFrame given = camera_frame_of(context.graph, context.node);
  const ImageLayout image = hexane::image_layout(given.camera.shape).value();
  std::vector<HostFrame>& frames = builder.result().frames;
  if (frames.size() == wire::kMaxFrames) refuse("a program takes {} cameras at most", wire::kMaxFrames);
  frames.push_back({context.node.inputs[0], frame_shape(given.camera)});

  const View planes = resized(builder, frames.size() - 1, given.camera, image);
  const MatrixLayout layout = layout_of(planes.shape, "cpp", true);
  const View pixels = builder.arrange(planes, layout);
  const Shape shape{image.channels, image.height, image.width};
  const View result = builder.allocate(shape, layout_of(shape, "cpp", true), context.quant());
  MixColours command{builder.planes(pixels), builder.operand(result), layout.vectors(), 0, {}};
  set_channels(given, image, context.quant(), command);
  builder.emit(command);
  return image.channels_last ? builder.transposed(result, {1, 2, 0}) : result;
}

}  // namespace hexane::hvx
