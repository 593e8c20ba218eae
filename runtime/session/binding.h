// One of the caller's buffers, checked against the input or output that it is for.
#pragma once

#include "runtime/engines/buffer.h"

namespace hexane {

// Fails unless the tensor has this type and shape.
void check_tensor(const TensorView& tensor, const TensorSpec& spec);

class Binding {
 public:
  // Fails unless the buffer holds the tensor in this layout.
  Binding(const index::PortT& port, bool is_output, const index::PlanT& plan, std::span<uint8_t> buffer,
          BufferLayout layout);

  // Only those of an output may be written.
  std::span<uint8_t> bytes() const { return bytes_; }
  const BufferLayout& layout() const { return layout_; }
  // Whether an engine that has the tensor as this value can use the buffer as it is.
  bool suits(const index::ValueT& value) const;
  // The shared buffer that it lies in, if any.
  const std::shared_ptr<DeviceBuffer>& holder() const { return holder_; }
  bool is_aligned() const;
  bool overlaps(const Binding& other) const;

  // These two convert from and to a dense tensor of the port's own type.
  Tensor read() const;
  void write(const TensorView& tensor) const;

 private:
  // Some rows of the tensor, and where they are in the buffer. A frame with a chroma plane has two.
  struct Piece {
    Shape shape;
    size_t dense_offset;
    size_t offset;
  };
  std::vector<Piece> pieces() const;
  size_t checked_extent(bool is_output) const;

  const index::PortT* port_;
  BufferLayout layout_;
  const index::ValueT* encoding_;  // null unless it is quantised
  DataType type_;                  // of the buffer's elements
  Shape strides_;
  std::span<uint8_t> bytes_;  // from the tensor's first to its last
  std::shared_ptr<DeviceBuffer> holder_;
};

struct BoundBuffers {
  // Fails unless the buffers suit the method.
  BoundBuffers(const index::MethodT& method, const index::PlanT& plan, const Bindings& bindings);

  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
};

}  // namespace hexane
