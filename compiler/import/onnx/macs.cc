// Counts the MACs of ONNX nodes that stay opaque.
#include <cmath>
#include <set>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/node_session.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/rules.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

double product_macs(const Sizes& sizes) { return matmul_macs(sizes.graph, sizes.node); }

template <size_t kWeights>
double convolution_macs(const Sizes& sizes) {
  return sizes.outputs() * sizes.rows(kWeights, 0);
}

double transposed_convolution_macs(const Sizes& sizes) { return conv_transpose_macs(sizes.graph, sizes.node); }

double recurrence_macs(const Sizes& sizes) { return recurrent_macs(sizes.graph, sizes.node); }

double multi_head_attention_macs(const Sizes& sizes) { return cached_attention_macs(sizes, 6); }

// GQA. Its KV cache may be a buffer that already has room for the new keys.
double grouped_attention_macs(const Sizes& sizes) {
  return 2 * sizes.outputs() * std::max(sizes.size(0, 1), sizes.size(3, -2));
}

// This op projects its own queries, keys and values.
double self_attention_macs(const Sizes& sizes) {
  return sizes.rows(0) * sizes.count(1) + 2 * sizes.outputs() * sizes.size(0, 1);
}

// As an FFT, with two real products for each point at each stage.
double fourier_macs(const Sizes& sizes) {
  const int64_t axis = sizes.node.attributes.integer("axis", sizes.output().size() > 2 ? -2 : 0);
  return sizes.outputs() * std::log2(std::max(Sizes::size_along(sizes.output(), axis), 2.0));
}

double sampling_macs(const Sizes& sizes) { return grid_sample_macs(sizes.graph, sizes.node); }

double cubic_macs(const Sizes& sizes) { return sizes.count(0) * sizes.size(0, -1); }

// For the ops of ai.onnx.ml, whose weights are attributes.
double classical_macs(const Sizes& sizes) {
  const size_t weights =
      sizes.node.attributes.reals("coefficients").size() + sizes.node.attributes.reals("support_vectors").size();
  return sizes.rows(0) * static_cast<double>(weights);
}

// Counts MACs inside subgraphs, inferring shapes one node at a time. A copy of the counter is an inner scope.
class MacCounter {
 public:
  explicit MacCounter(const Graph& outer) { scope_.onnx = outer.onnx; }

  void define(const std::string& name, Value value) {
    value.name = name;
    value.qdq.reset();
    ids_[name] = scope_.add_value(std::move(value));
  }

  // What cannot be counted, as for want of a shape, is left out.
  double count(const NodeProtos& nodes) {
    double macs = 0;
    for (const onnx::NodeProto* node : nodes) {
      try {
        macs += count_subgraphs(*node);
        macs += define_outputs(*node);
      } catch (const std::exception& error) {
        log::debug("while counting the work of node '{}' ({}): {}", node->name(), node->op_type(), error.what());
      }
    }
    return macs;
  }

 private:
  const Value* find(const std::string& name) const {
    return ids_.contains(name) ? &scope_.values[ids_.at(name)] : nullptr;
  }

  double count_subgraphs(const onnx::NodeProto& proto) const {
    double most = 0;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (!attribute.has_g()) continue;
      MacCounter inner = *this;
      const double iterations = proto.op_type() == "Loop"   ? inner.enter_loop(proto, attribute.g())
                                : proto.op_type() == "Scan" ? inner.enter_scan(proto, attribute.g())
                                                            : 1;
      most = std::max(most, iterations * inner.count(needed_nodes(attribute.g())));
    }
    return most;
  }

  // These define the body's inputs as the first iteration has them, and return the number of iterations. A loop that
  // only its condition ends has a huge limit or none, and counts once.
  double enter_loop(const onnx::NodeProto& proto, const onnx::GraphProto& body) {
    constexpr int64_t kNoLimit = INT32_MAX;
    const std::optional<Shape> limit =
        ids_.contains(input_at(proto, 0)) ? integers_of(scope_, ids_[proto.input(0)]) : std::nullopt;
    for (int i = 0; i < body.input_size(); ++i) {
      const std::string& name = body.input(i).name();
      if (i < 2) {
        define_constant(name, i == 0 ? Tensor(DataType::kInt64, {}) : make_tensor<uint8_t>(DataType::kBool, {}, {1}));
      } else if (const Value* first = find(input_at(proto, i))) {
        define(name, *first);
      }
    }
    return limit && limit->size() == 1 && limit->front() < kNoLimit ? static_cast<double>(limit->front()) : 1;
  }

  double enter_scan(const onnx::NodeProto& proto, const onnx::GraphProto& body) {
    const int64_t states = body.input_size() - integer_attribute(proto, "num_scan_inputs", 0);
    const Shape axes = read_attributes(proto).integers("scan_input_axes");
    int64_t iterations = 1;
    for (int i = 0; i < body.input_size(); ++i) {
      const Value* whole = find(input_at(proto, i));
      if (whole == nullptr) continue;
      TensorSpec spec = *whole;
      const int64_t scanned = i - states;
      const std::optional<size_t> axis =
          index_within(scanned >= 0 && scanned < std::ssize(axes) ? axes[scanned] : 0, spec.shape.size());
      if (scanned >= 0 && axis) {
        iterations = spec.shape[*axis];
        spec.shape.erase(spec.shape.begin() + static_cast<ptrdiff_t>(*axis));
      }
      define(body.input(i).name(), {spec});
    }
    return static_cast<double>(iterations);
  }

  void define_constant(const std::string& name, Tensor tensor) {
    TensorSpec spec{name, tensor.type(), tensor.shape()};
    define(name, {std::move(spec), std::make_shared<Tensor>(std::move(tensor))});
  }

  // Returns the node's own MACs.
  double define_outputs(const onnx::NodeProto& proto) {
    Node node = read_opaque(proto);
    node.name = "counted";
    for (const std::string& name : names_read_by(proto)) {
      if (!ids_.contains(name)) fail("'{}' is not a tensor of a known shape", name);
      node.inputs.push_back(ids_[name]);
    }
    Strings outputs(proto.output().begin(), proto.output().end());
    std::erase(outputs, "");
    const NodeSession session(scope_, node, outputs);
    if (outputs.empty() || !session.gives_tensors()) return 0;

    const auto is_constant = [&](ValueId id) { return scope_.values[id].constant != nullptr; };
    if (proto.op_type() == "Shape" || proto.op_type() == "Size" || std::ranges::all_of(node.inputs, is_constant)) {
      for (size_t i = 0; Tensor& result : session.evaluate()) define_constant(outputs[i++], std::move(result));
    } else {
      NodeSession::Specs specs = session.inferred();
      if (!specs) specs = session.observed();
      if (!specs) return 0;
      for (const TensorSpec& spec : *specs) define(spec.name, {spec});
    }
    node.outputs = {ids_[outputs.front()]};
    return onnx_macs(scope_, node);
  }

  Graph scope_;
  std::map<std::string, ValueId> ids_;
};

}  // namespace

double onnx_macs(const Graph& graph, const Node& node) {
  static const std::pair<double (*)(const Sizes&), std::set<std::string>> formulas[] = {
      {product_macs,
       {"Gemm", "MatMulInteger", "QLinearMatMul", "com.microsoft.CDist", "com.microsoft.DynamicQuantizeMatMul",
        "com.microsoft.FusedGemm", "com.microsoft.FusedMatMul", "com.microsoft.MatMulBnb4", "com.microsoft.MatMulFpQ4",
        "com.microsoft.MatMulInteger16", "com.microsoft.MatMulIntegerToFloat", "com.microsoft.MatMulNBits",
        "com.microsoft.QGemm", "com.microsoft.TransposeMatMul"}},
      {convolution_macs<1>, {"ConvInteger", "DeformConv", "com.microsoft.FusedConv"}},
      {convolution_macs<3>, {"QLinearConv", "com.microsoft.QLinearConv"}},
      {transposed_convolution_macs, {"com.microsoft.ConvTransposeWithDynamicPads"}},
      {recurrence_macs, {"RNN", "com.microsoft.AttnLSTM", "com.microsoft.DynamicQuantizeLSTM"}},
      {multi_head_attention_macs, {"com.microsoft.MultiHeadAttention"}},
      {grouped_attention_macs, {"com.microsoft.GroupQueryAttention"}},
      {self_attention_macs, {"com.microsoft.Attention", "com.microsoft.QAttention"}},
      {fourier_macs, {"DFT", "STFT"}},
      {sampling_macs, {"RoiAlign", "com.microsoft.GridSample"}},
      {cubic_macs, {"Det", "com.microsoft.Inverse"}},
      {classical_macs,
       {"ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMClassifier",
        "ai.onnx.ml.SVMRegressor"}}};
  for (const std::string type = node.type(); const auto& [formula, types] : formulas) {
    if (types.contains(type)) return formula({graph, node});
  }
  const OpInfo& op = info(op_of_type(node.type()));
  return op.op != Op::kOpaque && op.macs != nullptr ? op.macs(graph, node) : 0;
}

double count_macs(const NodeProtos& nodes, const Graph& graph, std::span<const ValueId> inputs) {
  MacCounter counter(graph);
  for (const ValueId id : inputs) counter.define(graph.values[id].name, graph.values[id]);
  return counter.count(nodes);
}

}  // namespace hexane
