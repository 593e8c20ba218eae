#include "runtime/engines/hvx/stored.h"

#include "runtime/base/element_types.h"
#include "runtime/base/error.h"
#include "runtime/base/quantisation.h"
#include "runtime/engines/hvx/arrangement.h"

namespace hexane::hvx {

void require(bool condition) {
  if (!condition) fail("the package's hvx program is inconsistent; compile it again");
}

Stored::Stored(const index::ValueT& value) : value_(&value) {
  require(value.arrangement != nullptr && value.scales.size() == 1 && std::isfinite(value.scales[0]) &&
          value.zero_point >= 0 && value.zero_point <= UINT16_MAX);
  const index::ArrangementT& at = *value.arrangement;
  require(at.index_limit > 0 ? value.bits == 32 : value.bits == 8 || value.bits == 16);
  uint64_t elements = 1;
  for (const index::Stride& stride : at.strides) elements = wire::product(elements, stride.size());
  const uint64_t bytes = Cursor(at).reach() + uint64_t{at.digit_pitch} * (value.bits / 8 - 1) + 1;
  require(elements > 0 && elements == static_cast<uint64_t>(element_count(value.shape)) &&
          bytes <= wire::kMaxBufferBytes);
  address_ = {at.buffer, at.offset};
  bytes_ = bytes;
}

Stored Stored::moved_to(wire::Address address) const {
  Stored result = *this;
  result.address_ = address;
  return result;
}

uint8_t* Stored::find(Processor::Buffers buffers) const {
  const std::span<uint8_t> buffer = address_.buffer == wire::kInput ? buffers.input : buffers.output;
  require((address_.buffer == wire::kInput || address_.buffer == wire::kOutput) &&
          uint64_t{address_.offset} + bytes_ <= buffer.size());
  return buffer.data() + address_.offset;
}

void Stored::write(const Tensor& tensor, Processor::Buffers buffers) const {
  const index::ArrangementT& at = *value_->arrangement;
  const int digits = value_->bits / 8;
  const auto limit = static_cast<double>(at.index_limit);
  const auto stored = [&](auto number) -> uint32_t {
    if (limit == 0) {
      return std::min<int>(quantise_to<uint16_t>(static_cast<float>(number), value_->scales[0], value_->zero_point),
                           (1 << 8 * digits) - 1);
    }
    const auto index = static_cast<double>(number);
    if (!(index >= -limit && index < limit))
      fail("'{}' has the index {}, but what it indexes has {} rows", value_->name, index, limit);
    return static_cast<int32_t>(index);
  };
  uint8_t* const matrix = find(buffers);
  Cursor cursor(at);
  with_type(tensor.type(), [&]<typename T>(T) {
    for (const T number : tensor.values<T>()) {
      uint8_t* const low = matrix + cursor.next();
      const uint32_t bits = stored(number);
      for (int digit = 0; digit < digits; ++digit) low[digit * at.digit_pitch] = bits >> 8 * digit;
    }
  });
}

Tensor Stored::read(Processor::Buffers buffers) const {
  const index::ArrangementT& at = *value_->arrangement;
  const int digits = value_->bits / 8;
  const uint8_t* const matrix = find(buffers);
  Cursor cursor(at);
  Tensor tensor(static_cast<DataType>(value_->type), value_->shape);
  with_type(tensor.type(), [&]<typename T>(T) {
    for (T& number : tensor.values<T>()) {
      const uint8_t* const low = matrix + cursor.next();
      uint32_t bits = 0;
      for (int digit = 0; digit < digits; ++digit) bits |= uint32_t{low[digit * at.digit_pitch]} << 8 * digit;
      const auto steps = static_cast<int32_t>(bits - value_->zero_point);
      number =
          std::is_integral_v<T> ? static_cast<T>(steps) : static_cast<T>(static_cast<float>(steps) * value_->scales[0]);
    }
  });
  return tensor;
}

}  // namespace hexane::hvx
