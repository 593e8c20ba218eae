// The functions that lower nodes, and what they are given. One that cannot lower its node refuses it, saying why, and
// the node then runs on the CPU.
#pragma once

#include "compiler/engines/hvx/builder.h"
#include "compiler/engines/hvx/lowering/integer_ranges.h"
#include "compiler/engines/hvx/packing.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {

// How the engine quantises a value: by its encoding, or else in a way that suits its type.
QuantParams quant_of(const Value& value);

struct LoweringContext {
  ProgramBuilder& builder;
  const Graph& graph;
  std::span<const IntegerRange> integer_ranges;
  const Node& node;
  size_t output_position = 0;  // as ONNX numbers them
  const Attributes& attributes = node.attributes;

  // Inputs are by ONNX's positions too.
  bool has(size_t position) const { return node.input(position).has_value(); }
  const Value& value(size_t position) const;
  // A float constant gets 16 bits over its own range.
  View input(size_t position) const;
  // In the output's scale and zero point. A constant's elements saturate if they are outside that range.
  View input_as_output(size_t position) const;

  // These two read a parameter, which must be constant. Empty if it is left out.
  std::vector<int64_t> integers(size_t position) const;
  std::vector<float> reals(size_t position) const;

  // An axis of the first input, counted from the front.
  size_t axis(int64_t given) const;

  // Refuses unless the first input is float32. The verb says what the node does to it.
  void require_float(std::string_view verb) const;

  const Value& output() const { return graph.values[*node.output(output_position)]; }
  QuantParams quant() const { return quant_of(output()); }
  // The least value that the node may store.
  int floor() const { return node.relu ? quant().zero_point : 0; }
  wire::Output range() const;
};

// Starting a line costs as much as a few vectors. So where the operands' lines follow one another, short ones are
// joined. They stay short enough for one prefetch.
template <typename Kind>
Kind& with_long_lines(Kind& command, const std::vector<wire::Operand*>& operands) {
  constexpr uint32_t kLongest = 192;  // vectors
  const auto is_unbroken = [&](const wire::Operand* operand) {
    return operand->repeat == wire::Operand::kNone && operand->pitch == command.vectors * wire::kVectorBytes;
  };
  if (!std::ranges::all_of(operands, is_unbroken)) return command;
  uint32_t joined = std::max(kLongest / command.vectors, 1U);
  while (command.lines % joined != 0) --joined;
  command.lines /= joined;
  command.vectors *= joined;
  for (wire::Operand* operand : operands) operand->pitch *= joined;
  return command;
}

// Emits the commands for the context's output, and returns the view that holds it.
using Lowering = View(const LoweringContext&);
// The same for a node whose outputs come from the same commands. It returns a view for each of ONNX's positions.
using JointLowering = std::vector<View>(const LoweringContext&);

// The most pixels for which Gemv takes fewer packets than Gemm, which pays for all 32 lanes.
constexpr uint32_t kMaxGemvPixels = 8;

// In products.cc.
Lowering lower_conv, lower_linear, lower_matmul;
// For each byte plane of an image [batch, channels, ...], the Im2col that gathers its windows. Padding reads as `fill`.
std::vector<wire::Im2col> im2cols_of(ProgramBuilder& builder, const View& image, const Window& window,
                                     const Shape& output, int fill);

// In pools.cc.
Lowering lower_pool, lower_global_pool;

// In elementwise.cc.
Lowering lower_arithmetic, lower_where, lower_cast, lower_quantise, lower_dequantise;
View multiply_add(ProgramBuilder& builder, const View& a, const View& b, const std::optional<View>& c,
                  QuantParams quant);
View requantised(ProgramBuilder& builder, const View& view, QuantParams quant, bool relu = false);

// In groups.cc.
Lowering lower_softmax, lower_norm, lower_reduction, lower_arg_extreme;
View reduce(const LoweringContext& context, const Shape& axes, Op op);

// In movement.cc.
Lowering lower_transpose, lower_concat, lower_split, lower_slice, lower_pad, lower_gather, lower_expand, lower_tile,
    lower_depth_to_space, lower_space_to_depth;
// The layout with one axis over the rows, and all the others over the columns.
MatrixLayout rows_layout(const Shape& shape, size_t axis);
// Gathers along an axis. Consecutive indices make only a view.
View gathered(ProgramBuilder& builder, const View& view, size_t axis, const std::vector<int32_t>& indices);
// Gathers whole rows, by an int32 array.
View emit_lookup(ProgramBuilder& builder, const View& view, size_t axis, wire::Address indices, int64_t count);

// In camera.cc.
Lowering lower_camera_frame;

// In resize.cc.
Lowering lower_resize;

// In integers.cc.
Lowering lower_integer_arithmetic, lower_integer_cast, lower_cumsum;

// In indexing.cc.
Lowering lower_computed_gather, lower_gather_elements, lower_gather_nd, lower_scatter;

// Each in a file of its own.
Lowering lower_grid_sample;
JointLowering lower_top_k, lower_recurrent;

}  // namespace hexane::hvx
