#include "compiler/ir/ops.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace hexane::ops {
namespace {

void check_bias(Shapes inputs) {
  if (inputs[2] != Shape{inputs[1][0]}) {
    fail("the bias is {}, but there are {} output channels", to_string(inputs[2]), inputs[1][0]);
  }
}

}  // namespace

int64_t Weighted::macs(Shapes inputs, const Shape& output) const {
  return element_count(output) * element_count(std::span(inputs[1]).subspan(1));
}

void Window::Axis::check() const {
  constexpr int64_t kLimit = 1 << 24;
  if (std::min({kernel, stride, dilation}) < 1 || std::min(pad_before, pad_after) < 0 ||
      std::max({kernel, stride, dilation, pad_before, pad_after}) > kLimit) {
    fail("kernel {}, stride {}, dilation {} and pads {} and {}: pads must be from 0 and the others from 1, up to {}",
         kernel, stride, dilation, pad_before, pad_after, kLimit);
  }
}

Shape Window::slide(const Shape& input) const {
  if (axes.empty() || input.size() != axes.size() + 2) {
    fail("a window of {} dimensions does not suit an input of {}", axes.size(), to_string(input));
  }
  Shape output = input;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    axis.check();
    const int64_t size = input[i + 2];
    const int64_t room = size + axis.pad_before + axis.pad_after - axis.reach() + (round_up ? axis.stride - 1 : 0);
    if (room < 0) fail("a window of {} is larger than the padded input, {}", axis.reach(), to_string(input));
    const int64_t steps = room / axis.stride;
    // Rounding up never adds a window that starts after the input's end.
    output[i + 2] = round_up && steps * axis.stride >= size + axis.pad_before ? steps : steps + 1;
  }
  return output;
}

int64_t Window::taps() const { return element_count(attributes().at("kernel_shape")); }

std::vector<double> Window::coverage(const Shape& input) const {
  const Shape output = slide(input);
  std::vector<double> shares{1};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    std::vector<double> finer;
    for (const double share : shares) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        // How many windows put this tap before a position.
        const auto before = [&](int64_t position) {
          return std::clamp<int64_t>((position + axis.pad_before - tap * axis.dilation + axis.stride - 1) / axis.stride,
                                     0, output[i + 2]);
        };
        finer.push_back(share * static_cast<double>(before(input[i + 2]) - before(0)) /
                        static_cast<double>(output[i + 2]));
      }
    }
    shares = std::move(finer);
  }
  return shares;
}

Attributes Window::attributes() const {
  Attributes result;
  const auto collect = [&](const char* name, int64_t Axis::* field) {
    for (const Axis& axis : axes) result[name].push_back(axis.*field);
  };
  collect("kernel_shape", &Axis::kernel);
  collect("strides", &Axis::stride);
  collect("pads", &Axis::pad_before);
  collect("pads", &Axis::pad_after);
  // Older opsets lack these two.
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.dilation != 1; }))
    collect("dilations", &Axis::dilation);
  if (round_up) result["ceil_mode"] = {1};
  return result;
}

Shape Conv::infer(Shapes inputs) const {
  Shape output = window.slide(inputs[0]);
  const Shape& weights = inputs[1];
  if (weights.size() != output.size() || Shape(weights.begin() + 2, weights.end()) != attributes().at("kernel_shape") ||
      groups < 1 || weights[0] % groups != 0 || weights[1] * groups != inputs[0][1]) {
    fail("weights of {} in {} groups do not suit an input of {}", to_string(weights), groups, to_string(inputs[0]));
  }
  check_bias(inputs);
  output[1] = weights[0];
  return output;
}

Attributes Conv::attributes() const {
  Attributes result = window.attributes();
  result["group"] = {groups};
  return result;
}

Shape Linear::infer(Shapes inputs) const {
  Shape output = inputs[0];
  if (transposed) std::ranges::reverse(output);
  if (output.empty() || inputs[1].size() != 2 || output.back() != inputs[1][1]) {
    fail("an input of {} does not suit weights of {} (outputs by inputs)", to_string(inputs[0]), to_string(inputs[1]));
  }
  check_bias(inputs);
  output.back() = inputs[1][0];
  return output;
}

Shape Add::infer(Shapes inputs) const {
  const bool first_is_longer = inputs[0].size() >= inputs[1].size();
  Shape output = inputs[first_is_longer ? 0 : 1];
  auto size = output.rbegin();
  const Shape& shorter = inputs[first_is_longer ? 1 : 0];
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) fail("{} and {} do not broadcast", to_string(inputs[0]), to_string(inputs[1]));
  }
  return output;
}

Attributes AveragePool::attributes() const {
  Attributes result = window.attributes();
  result["count_include_pad"] = {counts_padding};
  return result;
}

Shape GlobalPool::infer(Shapes inputs) const {
  Shape output = inputs[0];
  if (output.size() < 3) fail("a pool needs at least 3 dimensions, not {}", to_string(output));
  std::fill(output.begin() + 2, output.end(), 1);
  return output;
}

Shape Reshape::infer(Shapes inputs) const {
  if (element_count(shape) != element_count(inputs[0]))
    fail("cannot reshape {} to {}", to_string(inputs[0]), to_string(shape));
  return shape;
}

wire::Layout split_at(const Shape& shape, size_t axis) {
  const auto count = [&](size_t begin, size_t end) {
    return static_cast<uint32_t>(element_count(std::span(shape).subspan(begin, end - begin)));
  };
  return {count(0, axis), count(axis, axis + 1), count(axis + 1, shape.size())};
}

}  // namespace hexane::ops
