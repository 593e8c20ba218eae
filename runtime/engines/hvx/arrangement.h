// Finding a value's elements in the hvx engine's memory.
#pragma once

#include <vector>

#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// Visits the elements in row-major order, giving each one's distance in bytes from the start of its matrix.
class Cursor {
 public:
  explicit Cursor(const index::ArrangementT& arrangement)
      : strides_(arrangement.strides),
        indices_(strides_.size()),
        pitch_(arrangement.pitch),
        zipped_(arrangement.zipped),
        row_(arrangement.row),
        column_(arrangement.column) {}

  uint64_t next() {
    const uint64_t offset = offset_of(row_, column_);
    for (size_t i = strides_.size(); i-- > 0;) {
      const index::Stride& stride = strides_[i];
      row_ += stride.row();
      column_ += stride.column();
      if (++indices_[i] < stride.size()) break;
      indices_[i] = 0;
      row_ -= uint64_t{stride.row()} * stride.size();
      column_ -= uint64_t{stride.column()} * stride.size();
    }
    return offset;
  }

  // Before any step: a distance that no element lies beyond. It is over any buffer's size if the numbers are absurd.
  uint64_t reach() const {
    uint64_t row = row_;
    uint64_t column = column_;
    for (const index::Stride& stride : strides_) {
      row += wire::product(stride.size() - 1, stride.row());
      column += wire::product(stride.size() - 1, stride.column());
    }
    if (row > wire::kMaxBufferBytes) return row;
    // With several planes, any channel may be the furthest.
    return offset_of(zipped_ && row >= wire::kPlaneChannels ? row | (wire::kPlaneChannels - 1) : row, column);
  }

 private:
  uint64_t offset_of(uint64_t row, uint64_t column) const {
    using wire::kPlaneChannels;
    return zipped_ ? row / kPlaneChannels * pitch_ + column * kPlaneChannels + row % kPlaneChannels
                   : row * pitch_ + column;
  }

  std::vector<index::Stride> strides_;
  std::vector<uint32_t> indices_;
  uint64_t pitch_;
  bool zipped_;
  uint64_t row_;
  uint64_t column_;
};

}  // namespace hexane::hvx
