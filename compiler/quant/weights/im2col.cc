#include "compiler/quant/weights/im2col.h"

#include "compiler/ir/printer.h"
#include "runtime/base/text.h"

namespace hexane {

Patches::Patches(const Graph& graph, const Node& node)
    : channels_(*channels_of(graph, node)),
      input_shape_(graph.values[node.inputs[0]].shape),
      output_shape_(graph.values[node.outputs[0]].shape),
      key_(formatted("{} {} {}", graph.values[node.inputs[0]].name, channels_.input_axis, channels_.row)) {
  window_ = node.window;
  key_ += formatted(" {} {}", channels_.groups, attributes_text(node));
}

int64_t Patches::offset(size_t pixel, size_t tap) const {
  const wire::Layout& layout = channels_.input;
  const auto image = static_cast<int64_t>(pixel / channels_.output.inner) * layout.channels * layout.inner;
  if (window_.axes.empty()) {
    // A Linear's input and output need not split alike.
    return static_cast<int64_t>(pixel / layout.inner * layout.channels * layout.inner + pixel % layout.inner);
  }
  int64_t result = image;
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

void Patches::gather(std::span<const float> input, size_t count, size_t turn, std::vector<float>& result) const {
  // One pixel from each of `count` equal stretches.
  std::vector<int64_t> offsets(taps() * count);
  for (size_t i = 0; i < count; ++i) {
    const size_t start = i * pixels() / count;
    const size_t pixel = start + hash(bytes_of(std::vector{turn, i})) % ((i + 1) * pixels() / count - start);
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
