// The tiled conversions, against moving one element at a time.
#include "runtime/engines/hvx/conversion.h"

#include <numeric>
#include <random>

#include "compiler/engines/hvx/view.h"
#include "runtime/base/arrays.h"
#include "runtime/base/quantisation.h"
#include "runtime/engines/hvx/arrangement.h"
#include "tests/unit/property.h"

namespace hexane::hvx {
namespace {

// Some axes are long enough for several tiles.
Shape any_shape() {
  Shape shape(pick(1, 4));
  for (int64_t& size : shape) size = pick(1, 7);
  shape[pick(0, shape.size() - 1)] = std::array{3U, 64U, pick(60, 200), pick(500, 2500)}[pick(0, 3)];
  return shape;
}

index::ValueT any_value(const Shape& shape) {
  std::string roles;
  for (size_t axis = 0; axis < shape.size(); ++axis) roles += "cp"[pick(0, 1)];
  const MatrixLayout layout = layout_of(shape, roles, pick(0, 3) > 0);
  index::ValueT value;
  // The tensor may have been reshaped since it was laid out.
  record_spec({"x", DataType::kFloat32, pick(0, 3) > 0 ? shape : Shape(shape.rbegin(), shape.rend())}, value);
  value.bits = static_cast<int>(8 * pick(1, 2));
  value.scales = {value.bits == 8 ? 0.25F : 0.001F};
  value.zero_point = static_cast<int>(pick(0, (1 << value.bits) - 1));
  value.arrangement = std::make_unique<index::ArrangementT>();
  index::ArrangementT& at = *value.arrangement;
  at.zipped = layout.zipped;
  at.row = pick(0, 1) * pick(0, 5);
  at.pitch = layout.vectors() * wire::kVectorBytes;
  at.byte_plane_pitch = (layout.lines() + at.row) * at.pitch;
  for (const Stride& stride : layout.strides) at.strides.emplace_back(stride.size, stride.row, stride.column);
  return value;
}

// The axes in any order, with gaps or without.
Strided any_place(const Shape& shape, std::mt19937& random) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (pick(0, 1) == 0) std::ranges::shuffle(order, random);
  Strided place{0, shape};
  for (int64_t stride = 1; const size_t axis : order) {
    place.strides[axis] = stride += pick(0, 3) / 3;
    stride *= shape[axis];
  }
  return place;
}

TEST(Conversion, EqualsQuantisingEachElementInAnyLayout) {
  check_property(300, [] {
    std::mt19937 random(pick(0, UINT32_MAX));
    const index::ValueT value = any_value(any_shape());
    const index::ArrangementT& at = *value.arrangement;
    const Strided place = any_place(value.shape, random);
    const BufferLayout layout{map_to_vector(place.strides, [](int64_t stride) { return 4 * stride; })};
    Tensor whole(DataType::kFloat32,
                 {1 + std::inner_product(value.shape.begin(), value.shape.end(), place.strides.begin(), int64_t{0})});
    const float odd_ones[] = {NAN, INFINITY, -INFINITY, 1e30F, 0.125F, 0.375F, -0.125F};
    for (float& x : whole.values<float>())
      x = random() % 8 == 0 ? odd_ones[random() % std::size(odd_ones)]
                            : static_cast<float>(random() % 80000) / 1000 - 40;

    std::vector<uint8_t> matrix(at.byte_plane_pitch * value.bits / 8);
    convert_to_stored(value, whole.bytes().data(), layout, matrix.data());
    Tensor expected = gather(whole, value.shape, place);
    Cursor cursor(at);
    for (float& x : expected.values<float>()) {
      const uint8_t* low = &matrix[cursor.next()];
      const int code =
          std::min<int>(quantise_to<uint16_t>(x, value.scales[0], value.zero_point), (1 << value.bits) - 1);
      if (code != (value.bits == 8 ? *low : *low | low[at.byte_plane_pitch] << 8)) RC_FAIL("a stored integer differs");
      x = static_cast<float>(code - value.zero_point) * value.scales[0];
    }

    Tensor read = whole;
    convert_from_stored(value, matrix.data(), read.values<uint8_t>().data(), layout);
    scatter(expected, place, whole.values<uint8_t>());
    RC_ASSERT(std::ranges::equal(read.bytes(), whole.bytes()));
  });
}

}  // namespace
}  // namespace hexane::hvx
