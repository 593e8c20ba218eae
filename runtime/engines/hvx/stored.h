// Writes values into a program's memory, and reads them back.
#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// Fails, saying that the program is inconsistent, unless the condition holds.
void require(bool condition);

// Whether the program keeps the value in memory, rather than fusing it away.
inline bool is_stored(const index::ValueT& value) { return value.arrangement || value.rows; }

// A value in a program's memory: matrices of quantised bytes or, for a language model, a row of 32-bit integers for
// each token of the step.
class StoredValue {
 public:
  StoredValue(const index::ValueT& value, wire::Step step);

  // Where the value starts, and how many bytes from there hold it.
  wire::Address address() const { return address_; }
  uint32_t bytes() const { return bytes_; }

  // For when those bytes have been copied to another address.
  void move_to(wire::Address address) { address_ = address; }

  // Numbers saturate, but an index out of range is an error.
  void write(Bytes tensor, const BufferLayout& layout, Processor::Buffers buffers) const;
  void read(Processor::Buffers buffers, std::span<uint8_t> tensor, const BufferLayout& layout = {}) const;
  Tensor read(Processor::Buffers buffers) const;

 private:
  uint8_t* find(Processor::Buffers buffers) const;
  void read_rows(const uint8_t* start, std::span<float> numbers) const;

  const index::ValueT* value_;
  wire::Address address_;
  uint32_t bytes_;
  uint32_t rows_ = 0;
  wire::Candidates candidates_ = {};  // none unless the rows are the logits of a coarse step
};

}  // namespace hexane::hvx
