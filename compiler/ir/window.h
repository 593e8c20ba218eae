// The window that a convolution or a pool slides over the axes after the first two.
#pragma once

#include "compiler/ir/attributes.h"
#include "runtime/base/tensor.h"

namespace hexane {

struct Window {
  struct Axis {
    int64_t kernel;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;

    int64_t reach() const { return (kernel - 1) * dilation + 1; }
    void check() const;
  };
  std::vector<Axis> axes = {};
  bool round_up = false;  // ONNX's ceil_mode

  Shape slide(const Shape& input) const;
  Shape kernel() const;
  int64_t taps() const { return element_count(kernel()); }
  Attributes attributes() const;  // as ONNX names them; none if there are no axes
};

}  // namespace hexane
