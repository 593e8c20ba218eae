#include "compiler/ir/window.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace hexane {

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

Shape Window::kernel() const { return map_to_vector(axes, &Axis::kernel); }

Attributes Window::attributes() const {
  Attributes result;
  const auto collect = [&](const char* name, int64_t Axis::* field) {
    for (const Axis& axis : axes)
      std::get<Shape>(result.try_emplace(name, Shape()).first->second).push_back(axis.*field);
  };
  collect("kernel_shape", &Axis::kernel);
  collect("strides", &Axis::stride);
  collect("pads", &Axis::pad_before);
  collect("pads", &Axis::pad_after);
  // Older opsets lack these two.
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.dilation != 1; }))
    collect("dilations", &Axis::dilation);
  if (round_up) result["ceil_mode"] = int64_t{1};
  return result;
}

}  // namespace hexane
