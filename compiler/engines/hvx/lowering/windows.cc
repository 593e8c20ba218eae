#include "compiler/engines/hvx/lowering/windows.h"

#include "compiler/ir/unsupported.h"

namespace hexane::hvx {

std::vector<wire::Patches> patches_of(Builder& builder, const View& image, const Window& window, const Shape& output,
                                      int fill) {
  if (window.axes.size() > 2) refuse("its window has more than 2 dimensions");
  // A window of one dimension slides along x.
  const auto axis = [&](size_t from_end) -> wire::Axis {
    if (from_end > window.axes.size()) return {1, 1};
    const Window::Axis& a = *(window.axes.end() - from_end);
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    return {narrow(*(image.shape.end() - from_end)),
            narrow(*(output.end() - from_end)),
            narrow(a.kernel),
            narrow(a.stride),
            narrow(a.dilation),
            narrow(a.pad_before)};
  };
  const Form form = image_form(image.shape);
  const View arranged = builder.arrange(image, form);

  std::vector<wire::Patches> digits(arranged.grid.digits);
  for (int digit = 0; wire::Patches& patches : digits) {
    patches.input = builder.planes(arranged, digit);
    patches.planes = form.lines();
    patches.batch = image.shape[0];
    patches.y = axis(2);
    patches.x = axis(1);
    patches.fill = fill >> 8 * digit++ & UINT8_MAX;
    if (!patches.y.valid() || !patches.x.valid()) refuse("its window reaches too far for the kernels");
  }
  return digits;
}

}  // namespace hexane::hvx
