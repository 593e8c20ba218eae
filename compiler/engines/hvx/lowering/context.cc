#include "compiler/engines/hvx/lowering/context.h"

#include <cmath>

#include "runtime/base/arrays.h"
#include "runtime/package/ranges.h"

namespace hexane::hvx {
namespace {

QuantParams quant_of_constant(const Value& value) {
  if (value.type == DataType::kBool) return kBoolQuant;
  if (is_index_type(value.type)) return kWordQuant;
  if (value.type != DataType::kFloat32)
    refuse("its constant '{}' is {}, not float32", value.name, info(value.type).name);
  const Extent extent = extent_of(*value.constant);
  if (extent.nans + extent.infinities > 0) refuse("its constant '{}' has infinities or NaNs", value.name);
  const auto [low, high] = extent.finite.hull({0, 0});
  if (high == low) return {1, 0, 2};
  // A step to spare, since the zero point is rounded.
  const double scale = std::max<double>((high - low) / (UINT16_MAX - 1), std::numeric_limits<float>::min());
  return {static_cast<float>(scale), static_cast<int>(std::ceil(-low / scale - 0.01)), 2};
}

template <typename T>
std::vector<T> parameter(const LoweringContext& context, size_t position, DataType type) {
  const Value& value = context.value(position);
  if (!value.constant) refuse("its parameter '{}' is not constant", value.name);
  return vector_of<T>(converted(*value.constant, type));
}

}  // namespace

QuantParams quant_of(const Value& value) {
  if (value.type == DataType::kBool) return kBoolQuant;
  if (is_index_type(value.type)) return kWordQuant;
  if (info(value.type).kind == 'i' || info(value.type).kind == 'u') return kIntegerQuant;
  if (!value.encoding) return {};
  return {value.encoding->scale(), value.encoding->zero_point, value.encoding->bits / 8};
}

const Value& LoweringContext::value(size_t position) const {
  if (!has(position)) refuse("its input {} is missing or empty", position);
  return graph.values[*node.input(position)];
}

View LoweringContext::input(size_t position) const {
  const Value& given = value(position);
  const ValueId id = *node.input(position);
  if (!given.constant) return builder.result().views.at(id);
  View view = builder.unplaced(id, quant_of_constant(given));
  view.saturated = is_index_type(given.type) && !integer_ranges[id].fits_word();
  return view;
}

View LoweringContext::input_as_output(size_t position) const {
  const Value& given = value(position);
  if (given.constant && given.type == DataType::kFloat32) return builder.unplaced(*node.input(position), quant());
  return requantised(builder, input(position), quant());
}

std::vector<int64_t> LoweringContext::integers(size_t position) const {
  return has(position) ? parameter<int64_t>(*this, position, DataType::kInt64) : std::vector<int64_t>();
}

std::vector<float> LoweringContext::reals(size_t position) const {
  return has(position) ? parameter<float>(*this, position, DataType::kFloat32) : std::vector<float>();
}

size_t LoweringContext::axis(int64_t given) const {
  const std::optional<size_t> index = index_within(given, value(0).shape.size());
  if (!index) refuse("its axis is {}, but its input has {} dimensions", given, value(0).shape.size());
  return *index;
}

void LoweringContext::require_float(std::string_view verb) const {
  if (value(0).type != DataType::kFloat32) refuse("it {} {}", verb, info(value(0).type).name);
}

wire::Output LoweringContext::range() const {
  return {
      .zero_point = static_cast<uint8_t>(quant().zero_point), .min = static_cast<uint8_t>(floor()), .max = UINT8_MAX};
}

}  // namespace hexane::hvx
