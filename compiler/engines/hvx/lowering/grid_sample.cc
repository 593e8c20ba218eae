#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

using wire::GridSample;

GridSample::Padding grid_padding(const std::string& mode, bool aligns_corners) {
  if (mode == "zeros") return GridSample::kZeros;
  if (mode == "border") return GridSample::kBorder;
  if (mode != "reflection") refuse("its padding_mode is '{}'", mode);
  return aligns_corners ? GridSample::kReflectAtCentres : GridSample::kReflectAtEdges;
}

}  // namespace

View lower_grid_sample(const LoweringContext& context) {
  constexpr int kFewestFractionBits = 8;
  ProgramBuilder& builder = context.builder;
  context.require_float("samples");
  const View input = context.input(0);
  const View grid = context.input(1);
  if (input.shape.size() != 4) refuse("its input has {} dimensions, not 4", input.shape.size());
  if (context.value(1).type != DataType::kFloat32) refuse("its grid is {}", info(context.value(1).type).name);
  const std::string mode = context.attributes.text("mode", "linear");
  if (mode != "linear" && mode != "bilinear" && mode != "nearest") refuse("its mode is '{}'", mode);
  const bool aligns_corners = context.attributes.integer("align_corners", 0) != 0;

  // The grid runs from -1 to 1 over an image, so no position is further than this from either end, in images.
  const double furthest = (double{grid.quant.scale} * grid.quant.reach() + 1) / 2;
  const int folds = std::ilogb(furthest) + 2;
  const int bits = std::min<int>(30 - folds - wire::ceil_log2(std::max(input.shape[2], input.shape[3])),
                                 GridSample::kMaxFractionBits);
  if (bits < kFewestFractionBits) refuse("its grid reaches {:.0f} images away", furthest);
  constexpr double kCoarsestStep = 1.0 / 8;  // in pixels; the quantiser does not see how a constant is rounded
  const auto side = static_cast<double>(std::max(input.shape[2], input.shape[3]));
  if (context.value(1).constant && grid.quant.scale * side / 2 > kCoarsestStep)
    refuse("its constant grid spans too many pixels for 16 bits");
  const auto axis = [&](int64_t size) -> GridSample::Axis {
    const auto span = static_cast<double>(aligns_corners ? size - 1 : size);
    return {static_cast<uint32_t>(size), to_factor(std::ldexp(grid.quant.scale * span / 2, bits))};
  };

  const View images = builder.arrange(input, layout_of(input.shape, "gcpp", true));
  builder.keep_in_ddr(images);
  const wire::Operand points = builder.operand(builder.arrange(grid, layout_of(grid.shape, "gppc", true)));
  const MatrixLayout layout = layout_of(context.output().shape, "gcpp", true);
  const View result = builder.allocate(context.output().shape, layout, context.quant());
  builder.emit(GridSample{
      .input = builder.operand(images),
      .grid = points,
      .output = builder.operand(result),
      .axes = {axis(input.shape[3]), axis(input.shape[2])},
      .factor = to_factor(std::ldexp(double{input.quant.scale} / result.quant.scale, -GridSample::kResultBits)),
      .images = static_cast<uint32_t>(input.shape[0]),
      .planes = static_cast<uint32_t>(wire::ceil_div(input.shape[1], wire::kPlaneChannels)),
      .vectors = layout.vectors(),
      .fraction_bits = static_cast<uint8_t>(bits),
      .folds = static_cast<uint8_t>(folds),
      .padding = grid_padding(context.attributes.text("padding_mode", "zeros"), aligns_corners),
      .nearest = mode == "nearest"});
  return result;
}

}  // namespace hexane::hvx
