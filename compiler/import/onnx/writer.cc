#include "compiler/import/onnx/writer.h"

#include "compiler/import/onnx/tensors.h"
#include "runtime/base/arrays.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

void pack_nibbles(onnx::TensorProto& tensor) {
  const std::string& bytes = tensor.raw_data();
  std::string packed((bytes.size() + 1) / 2, 0);
  for (size_t i = 0; i < bytes.size(); ++i)
    packed[i / 2] = static_cast<char>(packed[i / 2] | (bytes[i] & 0xf) << i % 2 * 4);
  tensor.set_raw_data(std::move(packed));
  tensor.set_data_type(onnx::TensorProto::INT4);
}

}  // namespace

std::string GraphWriter::fresh_name(const std::string& near) {
  std::string name;
  do name = formatted("{}/{}", near, ++count_);
  while (graph_.names.contains(name));
  return name;
}

onnx::NodeProto& GraphWriter::emit(const std::string& type, const Strings& inputs, const std::string& output,
                                   const Attributes& attributes) {
  onnx::NodeProto& node = *proto_.add_node() = make_node(type, inputs, output, attributes);
  node.set_name(formatted("{}/{}{}", node_prefix_, type, ++count_));
  return node;
}

onnx::NodeProto& GraphWriter::reshape(const std::string& input, const Shape& shape, const std::string& output) {
  const std::string sizes = constant(output, make_tensor(DataType::kInt64, {std::ssize(shape)}, shape));
  return emit("Reshape", {input, sizes}, output);
}

std::string GraphWriter::constant(const std::string& near, const Tensor& tensor, int bits) {
  onnx::TensorProto& proto = *proto_.add_initializer();
  write_tensor(fresh_name(near), tensor, proto);
  if (bits == 4) pack_nibbles(proto);
  return proto.name();
}

}  // namespace hexane
