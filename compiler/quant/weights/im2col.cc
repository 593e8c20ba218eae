#include "compiler/quant/weights/im2col.h"

#include "runtime/base/text.h"

namespace hexane {

Im2col::Im2col(const Graph& graph, const Node& node)
    : input_(node.inputs[0]),
      channels_(*channels_of(graph, node)),
      window_(node.window),
      input_shape_(graph.values[node.inputs[0]].shape),
      output_shape_(graph.values[node.outputs[0]].shape),
      key_(formatted("{} {} {} {} {}", graph.values[input_].name, channels_.input_axis, channels_.row, channels_.groups,
                     attributes_text(node))) {}

int64_t Im2col::offset(size_t pixel, size_t tap) const {
  const wire::Layout& layout = channels_.input;
  // A Linear's input and output need not split alike.
  if (window_.axes.empty()) return static_cast<int64_t>(pixel_offset(layout, pixel));
  auto result = static_cast<int64_t>(pixel / channels_.output.inner) * layout.channels * layout.inner;
  int64_t stride = 1;
  for (size_t i = window_.axes.size(); i-- > 0; stride *= input_shape_[i + 2]) {
    const Window::Axis& axis = window_.axes[i];
    const int64_t position = static_cast<int64_t>(pixel % output_shape_[i + 2]) * axis.stride - axis.pad_before +
                             static_cast<int64_t>(tap % axis.kernel) * axis.dilation;
    if (position < 0 || position >= input_shape_[i + 2]) return -1;
    result += position * stride;
    pixel /= output_shape_[i + 2];
    tap /= axis.kernel;
  }
  return result;
}

void Im2col::gather(std::span<const float> input, size_t count, size_t seed, std::vector<float>& result) const {
  // One pixel from each of `count` equal intervals.
  std::vector<int64_t> offsets(taps() * count);
  for (size_t i = 0; i < count; ++i) {
    const size_t start = i * pixels() / count;
    const size_t pixel = start + hash(bytes_of(std::vector{seed, i})) % ((i + 1) * pixels() / count - start);
    for (size_t tap = 0; tap < taps(); ++tap) offsets[tap * count + i] = offset(pixel, tap);
  }
  result.resize(channels_.input.channels * offsets.size());
  auto next = result.begin();
  for (size_t channel = 0; channel < channels_.input.channels; ++channel) {
    const std::span plane = input.subspan(channel * channels_.input.inner);
    for (const int64_t at : offsets) *next++ = at < 0 ? 0 : plane[at];
  }
}

}  // namespace hexane
