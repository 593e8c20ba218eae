#include "runtime/engines/hvx/stored.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/engines/hvx/arrangement.h"
#include "runtime/engines/hvx/conversion.h"

namespace hexane::hvx {
namespace {

void scatter_candidates(const int32_t* row, wire::Candidates candidates, float unit, std::span<float> logits) {
  using wire::Strands;
  std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
  for (uint32_t listed = 0; listed < candidates.count; ++listed) {
    for (uint32_t place = 0; place < Strands::kOutputs; ++place) {
      const uint32_t token = Strands::output(row[candidates.list_offset() + listed], place);
      if (token < logits.size())
        logits[token] = static_cast<float>(row[wire::kLanes + Strands::output(listed, place)]) * unit;
    }
  }
}

}  // namespace

void require(bool condition) {
  if (!condition) fail("the package's hvx program is inconsistent; compile it again");
}

StoredValue::StoredValue(const index::ValueT& value, wire::Step step) : value_(&value) {
  if (const index::RowsT* rows = value.rows.get()) {
    require(rows->blocks < wire::kMaxBufferBytes / wire::kVectorBytes && rows->offset % wire::kVectorBytes == 0);
    const int64_t room = int64_t{rows->blocks} * wire::kBlock;
    int64_t width = 0;
    for (const index::Run& run : rows->runs) {
      require(int64_t{run.start()} + run.length() <= room);
      width += run.length();
    }
    require(!value.shape.empty() && width == value.shape.back() && width <= room);
    address_ = {rows->buffer, rows->offset};
    rows_ = step.rows(rows->for_logits);
    if (step.coarse != 0) candidates_ = {rows->candidates};
    require(candidates_.count == 0 || candidates_.fit({{}, rows->blocks}));
    bytes_ = wire::product(rows_, wire::Rows{{}, rows->blocks}.pitch());
    return;
  }
  require(value.arrangement != nullptr && value.scales.size() == 1 && std::isfinite(value.scales[0]) &&
          value.zero_point >= 0 && value.zero_point <= UINT16_MAX);
  const index::ArrangementT& at = *value.arrangement;
  require(value.bits == 32 || (at.index_limit == 0 && (value.bits == 8 || value.bits == 16)));
  uint64_t elements = 1;
  for (const index::Stride& stride : at.strides) elements = wire::product(elements, stride.size());
  const uint64_t bytes = Cursor(at).reach() + uint64_t{at.byte_plane_pitch} * (value.bits / 8 - 1) + 1;
  require(elements > 0 && elements == static_cast<uint64_t>(element_count(value.shape)) &&
          bytes <= wire::kMaxBufferBytes);
  address_ = {at.buffer, at.offset};
  bytes_ = bytes;
}

uint8_t* StoredValue::find(Processor::Buffers buffers) const {
  const std::span<uint8_t> buffer = address_.buffer == wire::kInput      ? buffers.input
                                    : address_.buffer == wire::kOutput   ? buffers.output
                                    : address_.buffer == wire::kOldState ? buffers.old_state
                                    : address_.buffer == wire::kNewState ? buffers.new_state
                                                                         : std::span<uint8_t>();
  require(uint64_t{address_.offset} + bytes_ <= buffer.size());
  return buffer.data() + address_.offset;
}

// The session has checked a buffer of any other layout against its method.
void StoredValue::write(Bytes tensor, const BufferLayout& layout, Processor::Buffers buffers) const {
  require(!value_->rows && (!layout.is_default() || tensor.size() == spec_of(*value_).bytes()));
  convert_to_stored(*value_, tensor.data(), layout, find(buffers));
}

void StoredValue::read(Processor::Buffers buffers, std::span<uint8_t> tensor, const BufferLayout& layout) const {
  if (value_->rows) return read_rows(find(buffers), values_in<float>(tensor));
  require(!layout.is_default() || tensor.size() == spec_of(*value_).bytes());
  convert_from_stored(*value_, find(buffers), tensor.data(), layout);
}

Tensor StoredValue::read(Processor::Buffers buffers) const {
  Tensor tensor = value_->rows ? Tensor(DataType::kFloat32, {rows_, value_->shape.back()})
                               : Tensor(static_cast<DataType>(value_->type), value_->shape);
  read(buffers, tensor.values<uint8_t>());
  return tensor;
}

void StoredValue::read_rows(const uint8_t* start, std::span<float> numbers) const {
  require(std::ssize(numbers) == rows_ * value_->shape.back());
  auto next = numbers.begin();
  for (uint32_t row = 0; row < rows_; ++row) {
    const auto* words = reinterpret_cast<const int32_t*>(start + row * wire::Rows{{}, value_->rows->blocks}.pitch());
    const float unit = std::ldexp(1.0F, std::clamp(words[0], -126, 90));  // finite, whatever the DSP wrote
    if (candidates_.count > 0) {
      const std::span logits = numbers.subspan(row * value_->shape.back(), value_->shape.back());
      scatter_candidates(words, candidates_, unit, logits);
      continue;
    }
    for (const index::Run& run : value_->rows->runs) {
      const std::span integers(words + wire::kLanes + run.start(), run.length());
      next = std::ranges::transform(integers, next, [&](int32_t x) { return static_cast<float>(x) * unit; }).out;
    }
  }
}

}  // namespace hexane::hvx
