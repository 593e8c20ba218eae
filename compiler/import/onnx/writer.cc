#include "compiler/import/onnx/writer.h"

#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/node.h"
#include "compiler/import/onnx/tensors.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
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

std::string OnnxWriter::fresh_name(const std::string& near) {
  std::string name;
  do name = formatted("{}/{}", near, ++count_);
  while (graph_.names.contains(name));
  return name;
}

onnx::NodeProto& OnnxWriter::node(const std::string& type, const Strings& inputs, const std::string& output,
                                  const Attributes& attributes) {
  onnx::NodeProto& node = *proto_.add_node();
  node.set_name(formatted("{}/{}{}", prefix_, type, ++count_));
  node.set_op_type(type);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  write_attributes(attributes, node);
  return node;
}

std::string OnnxWriter::constant(const std::string& near, const Tensor& tensor) {
  std::string name = fresh_name(near);
  write_tensor(name, tensor, *proto_.add_initializer());
  return name;
}

std::string OnnxWriter::stored_constant(const std::string& near, const Tensor& tensor, const Encoding& encoding) {
  std::string name = constant(near, tensor);
  if (encoding.bits == 4) pack_nibbles(*proto_.mutable_initializer()->rbegin());
  return name;
}

// Microsoft's forms of these two ops take 4 and 16 bits whatever the model's opset, but no blocks.
void OnnxWriter::convert(const char* type, const std::string& input, const Encoding& encoding,
                         const std::string& output, const Shape& blocks, int64_t axis) {
  const bool by_row = blocks.empty() && encoding.scales.size() > 1;
  const Shape shape = by_row ? Shape{std::ssize(encoding.scales)} : blocks;
  const Tensor zero =
      converted(make_tensor(DataType::kInt32, {}, std::vector{encoding.zero_point}), encoding.stored_type());
  const Strings inputs{input, constant(output, make_tensor(DataType::kFloat32, shape, encoding.scales)),
                       stored_constant(output, broadcast(zero, shape), encoding)};
  if (blocks.empty()) {
    node(type, inputs, output, by_row ? Attributes{{"axis", axis}} : Attributes{}).set_domain(kMicrosoftDomain);
  } else {
    node(type, inputs, output, {{"axis", int64_t{1}}, {"block_size", encoding.block}});
  }
}

void OnnxWriter::quantise(const std::string& input, const Encoding& encoding, const std::string& output) {
  convert("QuantizeLinear", input, encoding, output);
}

void OnnxWriter::dequantise(const std::string& input, const Encoding& encoding, const std::string& output) {
  convert("DequantizeLinear", input, encoding, output);
}

void OnnxWriter::round_trip(const std::string& input, const Encoding& encoding, const std::string& output) {
  const std::string stored = fresh_name(output);
  quantise(input, encoding, stored);
  dequantise(stored, encoding, output);
}

void OnnxWriter::dequantise(const Tensor& input, const Encoding& encoding, const std::string& output, int64_t axis) {
  Shape blocks = encoding.block > 0 ? input.shape() : Shape();
  if (encoding.block > 0) blocks.at(1) /= encoding.block;
  convert("DequantizeLinear", stored_constant(output, input, encoding), encoding, output, blocks, axis);
}

void keep_other_nodes_from_qnn(onnx::ModelProto& model) {
  onnx::FunctionProto& function = *model.add_functions();
  function.set_domain("hexane");
  function.set_name("Unused");
  *function.mutable_opset_import() = model.opset_import();
}

void declare(const TensorSpec& spec, onnx::ValueInfoProto& proto) {
  proto.set_name(spec.name);
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(spec.type));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const int64_t size : spec.shape) shape.add_dim()->set_dim_value(size);
}

std::vector<uint8_t> serialised(const onnx::ModelProto& model) {
  const size_t size = model.ByteSizeLong();
  check_model_bytes("the model takes", size);
  std::vector<uint8_t> bytes(size);
  model.SerializeWithCachedSizesToArray(bytes.data());
  return bytes;
}

}  // namespace hexane
