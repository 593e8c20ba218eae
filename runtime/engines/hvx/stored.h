#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// Fails, saying that the program is inconsistent, unless the condition holds.
void require(bool condition);

// A value as a program keeps it, and the host's way to and from that.
class Stored {
 public:
  explicit Stored(const index::ValueT& value);

  // Where its matrices start, and how many bytes from there hold it.
  wire::Address address() const { return address_; }
  uint32_t bytes() const { return bytes_; }

  // The same, once those bytes have been copied.
  Stored moved_to(wire::Address address) const;

  // Numbers saturate, but an index out of range is an error.
  void write(const Tensor& tensor, Processor::Buffers buffers) const;
  Tensor read(Processor::Buffers buffers) const;

 private:
  uint8_t* find(Processor::Buffers buffers) const;

  const index::ValueT* value_;
  wire::Address address_;
  uint32_t bytes_;
};

}  // namespace hexane::hvx
