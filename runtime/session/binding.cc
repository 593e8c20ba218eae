#include "runtime/session/binding.h"

#include "runtime/base/arrays.h"
#include "runtime/package/camera.h"
#include "runtime/package/ranges.h"

namespace hexane {

void check_tensor(const TensorView& tensor, const TensorSpec& spec) {
  if (tensor.type != spec.type || tensor.shape != spec.shape) {
    fail("'{}' must be {} {}, not {} {}", spec.name, info(spec.type).name, to_string(spec.shape),
         info(tensor.type).name, to_string(tensor.shape));
  }
}

Binding::Binding(const index::PortT& port, bool is_output, const index::PlanT& plan, std::span<uint8_t> buffer,
                 BufferLayout layout)
    : port_(&port),
      layout_(std::move(layout)),
      encoding_(layout_.is_quantised ? encoding_of(plan, port) : nullptr),
      type_(encoding_ != nullptr ? quantised_type(*encoding_) : spec_of(port).type),
      strides_(layout_.strides.empty() ? byte_strides(port.shape, info(type_).size) : layout_.strides) {
  const auto name = [&] {
    return formatted("{} {}", is_output ? "output" : "input", to_string(TensorSpec{port.name, type_, port.shape}));
  };
  if (layout_.is_quantised && encoding_ == nullptr)
    fail(Code::kUsage, "{} cannot be bound as quantised, since the NPU does not hold it in one encoding", name());
  const bool is_dense = layout_.strides.empty() && layout_.chroma_offset == 0;
  const size_t extent = is_dense ? element_count(port.shape) * info(type_).size
                                 : within(name(), [&] { return checked_extent(is_output); });
  if (is_dense ? buffer.size() != extent : buffer.size() < extent) {
    fail(Code::kUsage, "{} takes {} bytes{}, but its buffer has {}", name(), extent, is_dense ? "" : " in this layout",
         buffer.size());
  }
  bytes_ = buffer.first(extent);
  for (size_t axis = 0; axis < layout_.strides.size(); ++axis) layout_.strides[axis] *= port.shape[axis] > 1 ? 1 : 0;
  if (layout_.strides == byte_strides(port.shape, info(type_).size)) layout_.strides.clear();

  holder_ = DeviceBuffer::holding(buffer.data());
  if (holder_ && std::to_address(bytes_.end()) > std::to_address(holder_->bytes().end()))
    fail(Code::kUsage, "{} runs past the end of its shared buffer, which has {} bytes", name(),
         holder_->bytes().size());
  if (holder_ && is_output && !holder_->is_writable()) fail(Code::kUsage, "the buffer of {} is read-only", name());
}

size_t Binding::checked_extent(bool is_output) const {
  const Shape& shape = port_->shape;
  if (strides_.size() != shape.size()) fail(Code::kUsage, "it takes {} strides, not {}", shape.size(), strides_.size());
  const auto size = static_cast<int64_t>(info(type_).size);
  const Shape dense = byte_strides(shape, size);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = strides_[axis];
    if (shape[axis] == 1) continue;
    if (stride < (is_output ? size : 0) || stride > wire::kMaxBufferBytes || stride % size != 0)
      fail(Code::kUsage, "its stride {} is {}; strides are in bytes, and of whole elements", axis, stride);
    if (port_->camera && (axis == 0 ? stride < dense[0] : stride != dense[axis])) {
      fail(Code::kUsage, "its strides are {}, but a frame's are {}, or have longer rows", join(strides_), join(dense));
    }
  }
  if (layout_.chroma_offset != 0 && !(port_->camera && has_chroma_plane(port_->camera->format)))
    fail(Code::kUsage, "it has no chroma plane, so it takes no chroma offset");
  if (element_count(shape) == 0) return 0;

  uint64_t extent = 0;
  for (const Piece& piece : pieces()) {
    uint64_t end = std::min<uint64_t>(piece.offset, wire::kMaxBufferBytes) + size;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      end += shape[axis] > 1 ? (piece.shape[axis] - 1) * strides_[axis] : 0;
    extent = std::max(extent, end);
  }
  if (port_->camera && extent > wire::kMaxBufferBytes)
    fail(Code::kUsage, "a frame may span {} at most", format_bytes(wire::kMaxBufferBytes));
  return extent;
}

std::vector<Binding::Piece> Binding::pieces() const {
  if (layout_.chroma_offset == 0) return {{port_->shape, 0, 0}};
  const wire::FrameShape frame = frame_shape(*port_->camera);
  return {{{frame.rows, frame.row_bytes}, 0, 0},
          {{frame.chroma_rows, frame.row_bytes}, size_t{frame.rows} * frame.row_bytes, layout_.chroma_offset}};
}

bool Binding::suits(const index::ValueT& value) const {
  return value.type == port_->type && value.shape == port_->shape &&
         (encoding_ == nullptr || (value.bits == encoding_->bits && value.scales == encoding_->scales &&
                                   value.zero_point == encoding_->zero_point));
}

bool Binding::is_aligned() const { return reinterpret_cast<uintptr_t>(bytes_.data()) % info(type_).size == 0; }

bool Binding::overlaps(const Binding& other) const {
  return std::less()(bytes_.data(), other.bytes_.data() + other.bytes_.size()) &&
         std::less()(other.bytes_.data(), bytes_.data() + bytes_.size());
}

Tensor Binding::read() const {
  Tensor tensor(type_, port_->shape);
  const size_t size = info(type_).size;
  for (const auto& [shape, dense_offset, offset] : pieces()) {
    copy_strided(shape, size, {bytes_.data() + offset, strides_},
                 {tensor.values<uint8_t>().data() + dense_offset, byte_strides(port_->shape, size)});
  }
  if (encoding_ == nullptr) return tensor;
  const auto real = [&](int code) { return static_cast<float>(code - encoding_->zero_point) * encoding_->scales[0]; };
  return converted(size == 1 ? mapped<float, uint8_t>(tensor, DataType::kFloat32, real)
                             : mapped<float, uint16_t>(tensor, DataType::kFloat32, real),
                   spec_of(*port_).type);
}

void Binding::write(const TensorView& tensor) const {
  const size_t size = info(type_).size;
  std::optional<Tensor> codes;
  if (encoding_ != nullptr) {
    const Tensor reals = converted(tensor.copy(), DataType::kFloat32);
    const int zero = encoding_->zero_point;
    const auto code = [&](float real) {
      return zero + rounded_within(real / encoding_->scales[0], -zero, (1 << 8 * size) - 1 - zero);
    };
    codes = size == 1 ? mapped<uint8_t>(reals, type_, code) : mapped<uint16_t>(reals, type_, code);
  }
  copy_strided(port_->shape, size, {(codes ? codes->bytes() : tensor.bytes).data(), byte_strides(port_->shape, size)},
               {bytes_.data(), strides_});
}

BoundBuffers::BoundBuffers(const index::MethodT& method, const index::PlanT& plan, const Bindings& bindings) {
  const auto check_count = [](const char* kind, size_t given, size_t wanted) {
    if (given != wanted) fail(Code::kUsage, "the method has {} {}s, but {} were given", wanted, kind, given);
  };
  check_count("input", bindings.inputs.size(), method.inputs.size());
  for (size_t i = 0; i < method.inputs.size(); ++i) {
    const Bytes bytes = bindings.inputs[i];
    inputs.emplace_back(*method.inputs[i], false, plan, std::span(const_cast<uint8_t*>(bytes.data()), bytes.size()),
                        bindings.input_layout(i));
  }
  check_count("output", bindings.outputs.size(), method.outputs.size());
  for (size_t i = 0; i < method.outputs.size(); ++i)
    outputs.emplace_back(*method.outputs[i], true, plan, bindings.outputs[i], bindings.output_layout(i));
}

}  // namespace hexane
