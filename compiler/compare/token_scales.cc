// A language model's scales may be found as it runs, so the package cannot say what they explain. A layer with a matrix
// or an 8-bit KV cache is held against rounding to nearest at the same widths, and any other against a fixed SQNR.
#include "compiler/compare/evaluator.h"
#include "compiler/quant/decoder/narrow_cache.h"
#include "compiler/quant/weights/matrix.h"
#include "runtime/engines/registry.h"

namespace hexane::compare {
namespace {

// Rounds to 8 bits, with a scale for each group along a row.
Tensor in_groups(Tensor tensor, size_t group) {
  const std::span values = tensor.values<float>();
  const size_t row = tensor.shape().back();
  for (size_t start = 0; start < values.size();) {
    const std::span part = values.subspan(start, std::min(group, row - start % row));
    const float step = std::abs(std::ranges::max(part, {}, [](float x) { return std::abs(x); })) / INT8_MAX;
    for (float& x : part) x = step > 0 ? std::rint(x / step) * step : 0;
    start += part.size();
  }
  return tensor;
}

Tensor rounded_to_nearest(const Tensor& matrix, int bits) {
  const Shape& shape = matrix.shape();
  const QuantisedMatrix rounded = quantise_matrix(matrix, {bits < 8 ? 4 : 8, WeightFormat::Scales::kBlock});
  return make_tensor(DataType::kFloat32, shape, rounded.dequantised(0, shape[0], shape[1]));
}

class TokenScaleEvaluator : public LayerEvaluator {
 public:
  TokenScaleEvaluator(const Graph& graph, const Layer& layer, const index::IndexT& index)
      : graph_(graph), layer_(layer), tap_(layer.tap()), node_(*layer.nodes().back()) {
    for (const auto& option : index.options) {
      if (option->name == "group-size") group_ = std::max(whole_number<size_t>(option->value).value_or(0), group_);
      is_calibrated_ |= option->name == "calibrated";
    }
  }

  void observe(const Inputs& inputs, const Tensor& expected, const Tensor&) override {
    if (has_narrow_cache()) return nearest_.add_rows(narrow_attention(inputs), expected);
    if (layer_.nodes().size() > 1 || !has_matrix()) return;
    if (node_.op == Op::kGather) {
      const Shape& shape = expected.shape();
      return nearest_.add_rows(rounded_to_nearest(expected.reshaped({shape[1], shape[2]}), tap_.input(0).bits),
                               expected);
    }
    Values values;
    values.emplace(node_.inputs[0], in_groups(*inputs[0], group_));
    values.emplace(node_.inputs[1], rounded_to_nearest(graph_.values[node_.inputs[1]].load(), tap_.input(1).bits));
    Interpreter(graph_, {&node_, 1}, {node_.inputs[0], node_.inputs[1]}, node_.outputs).advance(values);
    nearest_.add_rows(values.at(node_.outputs[0]), expected);
  }

  void conclude(LayerReport& report) const override {
    constexpr double kMargin = 8;         // dB; GPTQ moves error to where it matters least
    constexpr double kOfArithmetic = 38;  // dB; the other kernels keep 13 bits or more
    find_cause(report);
    if (corrects_stream()) report.judged = false;
    const double least = std::min(nearest_.sqnr().value() - kMargin, kOfArithmetic);
    if (report.judged && report.own.is_poor(least))
      report.fault = formatted("alone it gives {}, where {:.0f} dB or more is due", report.own.text(), least);
  }

 private:
  bool has_matrix() const { return node_.is_any({Op::kLinear, Op::kGather}); }
  bool has_narrow_cache() const { return node_.op == Op::kCachedAttention && tap_.input(3).bits == 8; }

  Tensor narrow_attention(const Inputs& inputs) const {
    Values values;
    for (size_t i = 0; i < inputs.size(); ++i) values.emplace(layer_.inputs()[i], *inputs[i]);
    for (const Node* node : std::span(layer_.nodes()).first(layer_.nodes().size() - 1))
      Interpreter(graph_, {node, 1}, [](ValueId) { return true; }).advance(values);
    return simulate_attention(AttentionLayer(graph_, Links(graph_), node_), values, true);
  }

  // Calibration has such a matrix make up for the residual stream's error, which may be larger than its own output.
  bool corrects_stream() const {
    if (!is_calibrated_ || tap_.is_opaque || node_.op != Op::kLinear || tap_.input(1).bits >= 8) return false;
    return std::ranges::any_of(
        graph_.nodes, [&](const Node& node) { return node.op == Op::kAdd && node.inputs[1] == node_.outputs[0]; });
  }

  void find_cause(LayerReport& report) const {
    const auto came_quantised = [&](ValueId id) {
      return graph_.values[id].weights && !graph_.values[id].weights->parts[0].quantised_as.empty();
    };
    const bool is_coarse = report.widths.ends_with("4w") && std::ranges::none_of(node_.inputs, came_quantised);
    if (tap_.is_opaque) {
      report.cause = "weights";
      report.advice = formatted("on {} only the logits can be seen; 8 bits, or --calib with text like this, lessens it",
                                engine_of(*tap_.partition).name);
    } else if (has_matrix()) {
      report.cause = is_coarse || node_.op == Op::kGather ? "weights" : "operands";
      report.advice = is_coarse ? "--calib with text like this lessens that, and --quant q8 more"
                      : group_ > QuantisedMatrix::kBlock ? "--group-size 32 lessens that"
                                                         : "no option gives it more bits";
    } else if (has_narrow_cache()) {
      report.cause = "operands";
      report.advice = "--kv-bits 16 lessens that";
    } else {
      report.cause = "arithmetic";
      report.advice = "nothing can lessen it";
    }
  }

  const Graph& graph_;
  const Layer& layer_;
  const Tap& tap_;
  const Node& node_;  // the layer's last
  size_t group_ = QuantisedMatrix::kBlock;
  bool is_calibrated_ = false;
  Accuracy nearest_;  // with its matrix rounded to nearest; exact if it has none
};

}  // namespace

std::unique_ptr<LayerEvaluator> token_scale_evaluator(const Graph& graph, const Layer& layer,
                                                      const index::IndexT& index) {
  return std::make_unique<TokenScaleEvaluator>(graph, layer, index);
}

}  // namespace hexane::compare
