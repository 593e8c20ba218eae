// Finding a value's elements in the hvx engine's memory.
#pragma once

#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// An element's distance in bytes from the start of its matrix.
inline uint64_t offset_of(const index::ArrangementT& arrangement, uint64_t row, uint64_t column) {
  using wire::kPlaneChannels;
  if (!arrangement.zipped) return row * arrangement.pitch + column;
  return row / kPlaneChannels * arrangement.pitch + column * kPlaneChannels + row % kPlaneChannels;
}

// Visits the elements in row-major order, giving each one's offset.
class Cursor {
 public:
  explicit Cursor(const index::ArrangementT& arrangement) : arrangement_(arrangement) {}

  uint64_t next() {
    const uint64_t offset = offset_of(arrangement_, row_, column_);
    for (size_t i = arrangement_.strides.size(); i-- > 0;) {
      const index::Stride& stride = arrangement_.strides[i];
      row_ += stride.row();
      column_ += stride.column();
      if (++indices_[i] < stride.size()) break;
      indices_[i] = 0;
      row_ -= uint64_t{stride.row()} * stride.size();
      column_ -= uint64_t{stride.column()} * stride.size();
    }
    return offset;
  }

  // An offset that no element lies beyond; call it before `next`. Absurd strides give more than any buffer's size.
  uint64_t reach() const {
    uint64_t row = row_;
    uint64_t column = column_;
    for (const index::Stride& stride : arrangement_.strides) {
      row += wire::product(stride.size() - 1, stride.row());
      column += wire::product(stride.size() - 1, stride.column());
    }
    if (row > wire::kMaxBufferBytes) return row;
    // Any channel of a plane may be the furthest, and whole words are copied.
    const bool is_by_words = arrangement_.zipped && arrangement_.index_limit == 0;
    return offset_of(arrangement_, is_by_words ? row | (wire::kPlaneChannels - 1) : row, column);
  }

 private:
  const index::ArrangementT arrangement_;
  std::vector<uint32_t> indices_ = std::vector<uint32_t>(arrangement_.strides.size());
  uint64_t row_ = arrangement_.row;
  uint64_t column_ = arrangement_.column;
};

}  // namespace hexane::hvx
