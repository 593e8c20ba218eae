// Decomposes 3-D and transposed convolutions into ordinary ones, of up to two dimensions.
#include <numeric>
#include <utility>

#include "compiler/ir/qdq.h"
#include "compiler/ir/rules.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// Adds weights that are rearranged from `source`. Each output takes the QDQ scale of the channel that it came from.
ValueId add_weights(Tensor weights, ValueId source, auto channel_of, Builder& build) {
  std::optional<Encoding> qdq = build.graph().values[source].qdq;
  if (qdq) {
    std::vector<float> scales(weights.shape()[0]);
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = qdq->scales[channel_of(i) % qdq->scales.size()];
    qdq = qdq_for_weights(weights, scales);
  }
  return build.constant(std::move(weights), qdq);
}

// Builds a 1-D or 2-D Conv. Of three dimensions, the taps in depth become channels and the depths become the batch.
ValueId convolve(Window window, int64_t groups, ValueId input, ValueId weights, ValueId bias, Builder& build) {
  const Attributes attributes{{"group", groups}};
  if (window.axes.size() != 3) return build.add(Op::kConv, {input, weights, bias}, attributes, window);
  const Shape in = build.shape(input);
  const Shape out = window.slide(in);
  const Shape kernel = build.shape(weights);
  const Window::Axis depth = window.axes[0];
  window.axes.erase(window.axes.begin());
  Shape taps;
  for (int64_t position = 0; position < out[2]; ++position) {
    for (int64_t tap = 0; tap < depth.kernel; ++tap) taps.push_back(position * depth.stride + tap * depth.dilation);
  }
  ValueId x = build.gather(build.pad(input, 2, depth.pad_before, depth.pad_after), 2, taps);
  x = build.transpose(build.reshape(x, {in[0], in[1], out[2], depth.kernel, in[3], in[4]}), {0, 2, 1, 3, 4, 5});
  x = build.reshape(x, {in[0] * out[2], in[1] * depth.kernel, in[3], in[4]});
  weights = build.reshape(weights, {kernel[0], kernel[1] * kernel[2], kernel[3], kernel[4]});
  x = build.add(Op::kConv, {x, weights, bias}, attributes, window);
  return build.transpose(build.reshape(x, {in[0], out[2], kernel[0], out[3], out[4]}), {0, 2, 1, 3, 4});
}

// Sub-pixel convolution. Along one axis of a transposed convolution, tap k carries input i to position i * stride + k *
// dilation. The positions that are equal modulo the stride, a phase, are an ordinary convolution of the input.
struct Phases {
  int64_t stride;
  int64_t dilation;
  Window::Axis window{1};
  int64_t start = 0;  // of the output, in the interleaved phases

  // `first` is the position of the first output.
  void plan(int64_t kernel, int64_t inputs, int64_t first, int64_t outputs) {
    const int64_t reach = (kernel - 1) * dilation / stride;
    int64_t step = 0;
    for (int64_t k = 0; k < kernel; ++k) step = std::gcd(step, k * dilation / stride);
    window.dilation = std::max<int64_t>(step, 1);
    window.kernel = reach / window.dilation + 1;
    const int64_t first_row = first >= 0 ? first / stride : -((stride - 1 - first) / stride);
    window.pad_before = std::max<int64_t>(reach - first_row, 0);
    window.pad_after = std::max<int64_t>((first + outputs - 1) / stride - (inputs - 1), 0);
    start = first - (reach - window.pad_before) * stride;
  }
  int64_t phase(int64_t k) const { return k * dilation % stride; }
  int64_t tap(int64_t k) const { return window.kernel - 1 - k * dilation / stride / window.dilation; }
};

std::vector<Phases> plan_phases(const Attributes& attributes, const Shape& in, const Shape& kernel, const Shape& out) {
  const auto setting = [&](const char* name, size_t axis, int64_t fallback) {
    const Shape values = attributes.integers(name);
    return axis < values.size() ? values[axis] : fallback;
  };
  const std::string mode = attributes.text("auto_pad", "NOTSET");
  std::vector<Phases> axes;
  for (size_t axis = 0; axis + 2 < in.size(); ++axis) {
    Phases& phases = axes.emplace_back(Phases{setting("strides", axis, 1), setting("dilations", axis, 1)});
    const Window::Axis written{kernel[axis + 2], phases.stride, phases.dilation};
    written.check();
    int64_t first = setting("pads", axis, 0);
    if (mode.starts_with("SAME") || attributes.contains("output_shape")) {
      const int64_t whole = (in[axis + 2] - 1) * phases.stride + written.reach() + setting("output_padding", axis, 0);
      const int64_t excess = std::max<int64_t>(whole - out[axis + 2], 0);
      first = mode == "SAME_UPPER" ? excess / 2 : excess - excess / 2;
    }
    phases.plan(written.kernel, in[axis + 2], first, out[axis + 2]);
  }
  return axes;
}

// From [inputs, a group's outputs, taps...] to [groups * phases * a group's outputs, a group's inputs, taps...].
Tensor phase_weights(const Tensor& weights, int64_t groups, const std::vector<Phases>& axes, int64_t phases) {
  const int64_t inputs = weights.shape()[0] / groups;
  const int64_t outputs = weights.shape()[1];
  Shape shape{groups * phases * outputs, inputs};
  std::vector<std::pair<int64_t, int64_t>> places{{0, 0}};  // of each of the old taps: its phase and new tap
  for (size_t i = 0; i < axes.size(); ++i) {
    const Phases& axis = axes[i];
    shape.push_back(axis.window.kernel);
    for (const auto& [phase, tap] : std::exchange(places, {})) {
      for (int64_t k = 0; k < weights.shape()[i + 2]; ++k)
        places.emplace_back(phase * axis.stride + axis.phase(k), tap * axis.window.kernel + axis.tap(k));
    }
  }
  Tensor result(DataType::kFloat32, shape);
  const int64_t taps = element_count(std::span(shape).subspan(2));
  const float* next = weights.values<float>().data();
  for (int64_t input = 0; input < groups * inputs; ++input) {
    for (int64_t output = 0; output < outputs; ++output) {
      for (const auto& [phase, tap] : places) {
        const int64_t row = (input / inputs * phases + phase) * outputs + output;
        result.values<float>()[(row * inputs + input % inputs) * taps + tap] = *next++;
      }
    }
  }
  return result;
}

}  // namespace

Replacement decompose_conv_3d(const Node& node, Builder& build) {
  if (node.window.axes.size() != 3) return {};
  return {convolve(node.window, node.attributes.integer("group", 1), node.inputs[0], node.inputs[1], node.inputs[2],
                   build)};
}

Replacement decompose_conv_transpose(const Node& node, Builder& build) {
  const Shape in = build.shape(node.inputs[0]);
  const Shape kernel = build.shape(node.inputs[1]);
  const Shape out = build.shape(node.outputs[0]);
  const int64_t groups = node.attributes.integer("group", 1);
  const Tensor* weights = floats_of(build.graph(), node.inputs[1]);
  const Tensor no_bias(DataType::kFloat32, {out[1]});
  const Tensor* bias = node.input(2) ? floats_of(build.graph(), *node.input(2)) : &no_bias;
  if (weights == nullptr || bias == nullptr || in.size() > 5 || kernel.size() != in.size() || groups < 1 ||
      kernel[0] != in[1] || in[1] % groups != 0 || bias->shape() != Shape{groups * kernel[1]}) {
    return {};
  }

  const std::vector<Phases> axes = plan_phases(node.attributes, in, kernel, out);
  Window window;
  Shape view{in[0] * groups};  // then the phases, a group's outputs, and the positions
  for (const Phases& axis : axes) {
    window.axes.push_back(axis.window);
    view.push_back(axis.stride);
  }
  const int64_t phases = element_count(std::span(view).subspan(1));
  const int64_t outputs = kernel[1];
  const auto channel_of = [&](int64_t row) { return row / (phases * outputs) * outputs + row % outputs; };
  const ValueId offsets = build.constant(
      broadcast(bias->reshaped({groups, 1, outputs}), {groups, phases, outputs}).reshaped({out[1] * phases}));
  const ValueId taps = add_weights(phase_weights(*weights, groups, axes, phases), node.inputs[1], channel_of, build);
  ValueId x = convolve(window, groups, node.inputs[0], taps, offsets, build);

  const int64_t count = std::ssize(axes);
  Shape order{0, count + 1};
  Shape interleaved{out[0], out[1]};
  view.push_back(outputs);
  for (int64_t i = 0; i < count; ++i) {
    interleaved.push_back(view.emplace_back(build.shape(x)[i + 2]) * axes[i].stride);
    order.insert(order.end(), {count + 2 + i, 1 + i});
  }
  if (phases > 1) x = build.reshape(build.transpose(build.reshape(x, view), order), interleaved);
  for (int64_t i = 0; i < count; ++i) x = build.slice(x, i + 2, axes[i].start, out[i + 2]);
  return {x};
}

}  // namespace hexane
