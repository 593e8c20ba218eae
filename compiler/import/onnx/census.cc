#include "compiler/import/onnx/census.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "compiler/import/onnx/tensors.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// The generated parser copies every tensor and takes hundreds of bytes for a node, so this walks the wire format.
class CensusTaker {
 public:
  CensusTaker(Bytes model, Census& census) : stream_(model.data(), static_cast<int>(model.size())), census_(census) {
    stream_.PushLimit(static_cast<int>(model.size()));
  }

  void read_model() {
    for_each_field([&](int field) {
      census_.has_graph |= field == onnx::ModelProto::kGraphFieldNumber && is_delimited();
      if (field == onnx::ModelProto::kGraphFieldNumber) return enter(&CensusTaker::read_graph);
      return field == onnx::ModelProto::kFunctionsFieldNumber ? enter(&CensusTaker::read_function) : skip();
    });
  }

 private:
  using Wire = google::protobuf::internal::WireFormatLite;

  void read_graph() {
    for_each_field([&](int field) {
      if (field == onnx::GraphProto::kNodeFieldNumber) return enter(&CensusTaker::read_node);
      return field == onnx::GraphProto::kInitializerFieldNumber ? enter(&CensusTaker::read_tensor) : skip();
    });
  }

  void read_function() {
    for_each_field([&](int field) {
      return field == onnx::FunctionProto::kNodeFieldNumber ? enter(&CensusTaker::read_node) : skip();
    });
  }

  void read_node() {
    ++census_.nodes;
    std::string type;
    for_each_field([&](int field) {
      if (field == onnx::NodeProto::kOpTypeFieldNumber) return read(type);
      return field == onnx::NodeProto::kAttributeFieldNumber ? enter(&CensusTaker::read_attribute) : skip();
    });
    census_.has_contexts |= type == "EPContext";
  }

  void read_attribute() {
    for_each_field([&](int field) {
      if (field == onnx::AttributeProto::kTFieldNumber) return enter(&CensusTaker::read_tensor);
      return field == onnx::AttributeProto::kGFieldNumber ? enter(&CensusTaker::read_graph) : skip();
    });
  }

  void read_tensor() {
    std::string name;
    Shape shape;
    int64_t type = 0;
    for_each_field([&](int field) {
      if (field == onnx::TensorProto::kNameFieldNumber) return read(name);
      if (field == onnx::TensorProto::kDataTypeFieldNumber && !is_delimited()) return read(type);
      if (field != onnx::TensorProto::kDimsFieldNumber) return skip();
      if (!is_delimited()) return read(shape.emplace_back());
      return enter([&](CensusTaker*) {
        while (is_sound_ && stream_.BytesUntilLimit() > 0) is_sound_ = read(shape.emplace_back());
      });
    });
    if (!is_sound_) return;
    const size_t size = is_half(type)         ? sizeof(float)
                        : is_known_type(type) ? info(static_cast<DataType>(type)).size
                                              : 1;
    try {
      census_.weight_bytes += element_count(shape) * size;
    } catch (const Error& error) {
      if (census_.bad_shape.empty()) census_.bad_shape = formatted("tensor '{}': {}", name, error.what());
    }
  }

  // `visit` consumes the field's value, and returns whether it was well formed.
  void for_each_field(const std::function<bool(int field)>& visit) {
    while (is_sound_ && stream_.BytesUntilLimit() > 0) {
      tag_ = stream_.ReadTag();
      is_sound_ = tag_ != 0 && visit(Wire::GetTagFieldNumber(tag_));
    }
  }

  bool enter(const std::function<void(CensusTaker*)>& read_contents) {
    if (!is_delimited()) return skip();
    int size = 0;
    if (!stream_.ReadVarintSizeAsInt(&size) || size > stream_.BytesUntilLimit() || !stream_.IncrementRecursionDepth())
      return false;
    const auto outer = stream_.PushLimit(size);
    read_contents(this);
    stream_.PopLimit(outer);
    stream_.DecrementRecursionDepth();
    return is_sound_;
  }

  bool is_delimited() const { return Wire::GetTagWireType(tag_) == Wire::WIRETYPE_LENGTH_DELIMITED; }
  bool skip() { return Wire::SkipField(&stream_, tag_); }
  bool read(std::string& text) { return is_delimited() ? Wire::ReadString(&stream_, &text) : skip(); }
  bool read(int64_t& number) { return Wire::ReadPrimitive<int64_t, Wire::TYPE_INT64>(&stream_, &number); }

  google::protobuf::io::CodedInputStream stream_;
  Census& census_;
  uint32_t tag_ = 0;
  bool is_sound_ = true;
};

}  // namespace

Census::Census(Bytes model) {
  if (!model.empty() && model.size() <= kMaxModelBytes) CensusTaker(model, *this).read_model();
}

void check_limits(Bytes model) {
  check_model_bytes("the file takes", model.size());
  const Census census(model);
  if (census.nodes > kMaxNodes)
    fail("it has {} nodes, over the limit of {}; split it into smaller models", census.nodes, kMaxNodes);
  if (!census.bad_shape.empty()) fail("{}", census.bad_shape);
  check_model_bytes("its weights, with 16-bit floats as float32, take", census.weight_bytes);
}

void check_model_bytes(std::string_view what_takes, uint64_t bytes) {
  if (bytes <= kMaxModelBytes) return;
  fail("{} {}, over the size limit of 2 GB for an ONNX model; split it into smaller models", what_takes,
       format_bytes(bytes));
}

}  // namespace hexane
