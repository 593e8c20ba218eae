// Rewrites the integer matrix products and convolutions that are not in QOperator or QDQ format.
#include <array>

#include "compiler/import/onnx/source.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

void check_packed(const Tensor& tensor, std::string_view what, DataType type, int64_t count) {
  if (tensor.type() == type && element_count(tensor.shape()) == count) return;
  fail("its {} are {} {}, but its attributes call for {} of {}", what, info(tensor.type()).name,
       to_string(tensor.shape()), count, info(type).name);
}

// Dequantises the weights of a MatMulNBits, as [inputs, outputs]. They are stored as a row for each output, cut into
// blocks that each have a scale and a zero point.
Tensor unpacked_weights(const onnx::NodeProto& node, const OnnxSource& source) {
  const int64_t inputs = integer_attribute(node, "K", 0);
  const int64_t outputs = integer_attribute(node, "N", 0);
  const int64_t bits = integer_attribute(node, "bits", 4);
  const int64_t block_size = integer_attribute(node, "block_size", 0);
  if (element_count(Shape{inputs, outputs}) == 0 || block_size < 1 || block_size > kMaxElements ||
      (bits != 2 && bits != 4 && bits != 8))
    fail("K is {}, N {}, block_size {} and bits {}; they must be positive, and bits 2, 4 or 8", inputs, outputs,
         block_size, bits);
  const int64_t blocks = (inputs + block_size - 1) / block_size;
  const auto bytes_for = [&](int64_t fields) { return (fields * bits + 7) / 8; };

  const Tensor& packed = *source.constant(node.input(1));
  const Tensor& scales = *source.constant(node.input(2));
  const Tensor* zero_points = source.constant(input_at(node, 3));
  const Tensor* groups = source.constant(input_at(node, 4));
  check_packed(packed, "weights", DataType::kUint8, outputs * bytes_for(blocks * block_size));
  check_packed(scales, "scales", DataType::kFloat32, outputs * blocks);
  if (zero_points != nullptr && zero_points->type() == DataType::kUint8) {
    check_packed(*zero_points, "zero points", DataType::kUint8, outputs * bytes_for(blocks));
  } else if (zero_points != nullptr) {
    check_packed(*zero_points, "zero points", DataType::kFloat32, outputs * blocks);
  }
  if (groups != nullptr && std::ssize(groups->values<int32_t>()) != blocks * block_size)
    check_packed(*groups, "group indices", DataType::kInt32, inputs);

  // Each row starts a byte, and a byte's first field is in its lowest bits.
  const auto field = [&](const Tensor& rows, int64_t row, int64_t length, int64_t index) {
    const uint8_t byte = rows.bytes()[row * bytes_for(length) + index * bits / 8];
    return static_cast<float>(byte >> index * bits % 8 & ((1 << bits) - 1));
  };
  const auto zero_point = [&](int64_t output, int64_t block) -> float {
    if (zero_points == nullptr) return static_cast<float>(1 << (bits - 1));
    return zero_points->type() == DataType::kUint8 ? field(*zero_points, output, blocks, block)
                                                   : zero_points->values<float>()[output * blocks + block];
  };
  Tensor result(DataType::kFloat32, {outputs, inputs});
  float* next = result.values<float>().data();
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t input = 0; input < inputs; ++input) {
      const int64_t block = groups != nullptr ? groups->values<int32_t>()[input] : input / block_size;
      if (block < 0 || block >= blocks) fail("it puts an input in group {}, but has {} groups", block, blocks);
      *next++ = (field(packed, output, blocks * block_size, input) - zero_point(output, block)) *
                scales.values<float>()[output * blocks + block];
    }
  }
  return transposed(result);
}

// The names of some stored integers, their scale and their zero point.
struct QuantisedOperand {
  std::string data;
  std::string scale;
  std::string zero_point;
};

class ProductExpander {
 public:
  explicit ProductExpander(OnnxSource& source) : source_(source) {}

  bool expand(const onnx::NodeProto& node) {
    for (const std::string& output : node.output()) producers_[output] = &node;
    if (node.output_size() != 1) return false;
    const std::string type = type_of(node);
    const auto in = [&](int position) { return input_at(node, position); };
    if (type == "com.microsoft.MatMulNBits") return expand_blocks(node);
    if (type == "com.microsoft.DynamicQuantizeMatMul")
      return add_product(node, in(0), in_float({in(1), in(2), in(3)}), in(4), node.output(0));
    if (type == "com.microsoft.MatMulIntegerToFloat")
      return add_product(node, in_float({in(0), in(2), in(4)}), in_float({in(1), in(3), in(5)}), in(6), node.output(0));
    return type == "Mul" &&
           (expand_rescaled(in(0), in(1), node.output(0)) || expand_rescaled(in(1), in(0), node.output(0)));
  }

 private:
  const onnx::NodeProto* producer(const std::string& name, std::string_view type) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && type_of(*found->second) == type ? found->second : nullptr;
  }

  bool is_constant_or_absent(const std::string& name) const {
    return name.empty() || source_.constant(name) != nullptr;
  }

  bool expand_blocks(const onnx::NodeProto& node) {
    const auto in = [&](int position) { return input_at(node, position); };
    if (source_.constant(in(1)) == nullptr || source_.constant(in(2)) == nullptr || !is_constant_or_absent(in(3)) ||
        !is_constant_or_absent(in(4)) || integer_attribute(node, "weight_prepacked", 0) != 0)
      return false;
    const std::string weights = source_.add_constant(in(1) + "/float", unpacked_weights(node, source_));
    return add_product(node, in(0), weights, in(5), node.output(0));
  }

  // Cast(MatMulInteger(a, b)) * (a's scale * b's scale), or the same of a ConvInteger.
  bool expand_rescaled(const std::string& sums, const std::string& unit, const std::string& output) {
    const onnx::NodeProto* cast = producer(sums, "Cast");
    const onnx::NodeProto* scales = producer(unit, "Mul");
    if (cast == nullptr || scales == nullptr || integer_attribute(*cast, "to", 0) != onnx::TensorProto::FLOAT)
      return false;
    const onnx::NodeProto* product = producer(input_at(*cast, 0), "MatMulInteger");
    if (product == nullptr) product = producer(input_at(*cast, 0), "ConvInteger");
    if (product == nullptr) return false;
    const auto operand = [&](int position, int scale) {
      // Several scales would go along the last axis of the sums, which for a convolution is not its channels.
      const bool by_output = position == 1 && product->op_type() == "MatMulInteger";
      return in_float({input_at(*product, position), input_at(*scales, scale), input_at(*product, position + 2)},
                      by_output);
    };
    return add_product(*product, operand(0, 0), operand(1, 1), "", output) ||
           add_product(*product, operand(0, 1), operand(1, 0), "", output);
  }

  // The name of the float value that the integers stand for; empty if that is not known.
  std::string in_float(const QuantisedOperand& stored, bool by_output = true) {
    const onnx::NodeProto* dynamic = producer(stored.data, "DynamicQuantizeLinear");
    if (dynamic != nullptr &&
        std::ranges::equal(dynamic->output(), std::array{stored.data, stored.scale, stored.zero_point}))
      return input_at(*dynamic, 0);
    const Tensor* scales = source_.constant(stored.scale);
    if (scales == nullptr || scales->type() != DataType::kFloat32 || !is_constant_or_absent(stored.zero_point))
      return "";
    const int64_t count = element_count(scales->shape());
    if (count != 1 && (!by_output || scales->shape().size() != 1)) return "";
    const Tensor* zero_points = source_.constant(stored.zero_point);
    if (zero_points != nullptr && element_count(zero_points->shape()) > count) return "";
    return source_.dequantised(stored.data, *scales, zero_points, -1);
  }

  // Adds a float product in place of `node`, if both operands are known.
  bool add_product(const onnx::NodeProto& node, const std::string& first, const std::string& second,
                   const std::string& bias, const std::string& output) {
    if (first.empty() || second.empty()) return false;
    const std::string product = bias.empty() ? output : source_.names.unique(output + "/product");
    onnx::NodeProto& added = *source_.graph.add_node();
    added = node.op_type() == "ConvInteger" ? make_node("Conv", {first, second}, product, read_attributes(node))
                                            : make_node("MatMul", {first, second}, product);
    added.set_name(node.name());
    if (!bias.empty()) *source_.graph.add_node() = make_node("Add", {product, bias}, output);
    return true;
  }

  OnnxSource& source_;
  std::map<std::string, const onnx::NodeProto*> producers_;
};

// Positions among an integer product's inputs.
struct ProductInputs {
  int input_zero_point;  // negative if the op quantises its input itself
  int weights;
  int weights_zero_point;
};

bool add_with_unsigned_weights(onnx::NodeProto node, const ProductInputs& at, OnnxSource& source) {
  const auto is_signed = [&](int position) {
    const Tensor* tensor = position >= 0 ? source.constant(input_at(node, position)) : nullptr;
    return tensor != nullptr && tensor->type() == DataType::kInt8;
  };
  // A zero point that is not constant comes from a DynamicQuantizeLinear, which gives uint8.
  if (at.input_zero_point >= 0 && (input_at(node, at.input_zero_point).empty() || is_signed(at.input_zero_point)))
    return false;
  if (!is_signed(at.weights) || !is_signed(at.weights_zero_point)) return false;
  for (const int i : {at.weights, at.weights_zero_point}) {
    Tensor raised = mapped<uint8_t, int8_t>(*source.constant(node.input(i)), DataType::kUint8,
                                            [](int8_t x) { return x - INT8_MIN; });
    node.set_input(i, source.add_constant(node.input(i), std::move(raised)));
  }
  *source.graph.add_node() = std::move(node);
  return true;
}

}  // namespace

void make_weights_unsigned(OnnxSource& source) {
  static const std::map<std::string, ProductInputs> products = {
      {"ConvInteger", {2, 1, 3}},   {"DynamicQuantizeMatMul", {-1, 1, 3}},
      {"MatMulInteger", {2, 1, 3}}, {"MatMulIntegerToFloat", {4, 1, 5}},
      {"QGemm", {2, 3, 5}},         {"QLinearConv", {2, 3, 5}},
      {"QLinearMatMul", {2, 3, 5}}};
  source.rewrite([&](const onnx::NodeProto& node) {
    const auto found = products.find(node.op_type());
    return found != products.end() && add_with_unsigned_weights(node, found->second, source);
  });
}

void dequantise_products(OnnxSource& source) {
  ProductExpander expander(source);
  source.rewrite([&](const onnx::NodeProto& node) { return expander.expand(node); });
}

}  // namespace hexane
