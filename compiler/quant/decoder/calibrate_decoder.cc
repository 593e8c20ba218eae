#include "compiler/quant/decoder/calibrate_decoder.h"

#include <numeric>

#include "compiler/ir/unsupported.h"
#include "compiler/models/layers.h"
#include "compiler/models/transformer.h"
#include "compiler/quant/decoder/layer_inputs.h"

namespace hexane {
namespace {

float power_of_two_above(float value) { return std::exp2(std::ceil(std::log2(std::max(value, 0x1p-20F)))); }

QuantisedMatrix in_two_terms(Tensor matrix) {
  QuantisedMatrix terms = quantise_matrix(matrix, {});
  const std::span weights = matrix.values<float>();
  std::ranges::transform(weights, terms.dequantised(0, terms.rows, terms.columns), weights.begin(), std::minus());
  terms.append_rows(quantise_matrix(matrix, {}));
  return terms;
}

// The head's input is normalised, so the length of a row bounds its logit.
float logit_bound(const QuantisedMatrix& head) {
  float largest = 0;
  for (int64_t number = 0; number < head.rows; ++number) {
    const std::span row = std::span(head.integers).subspan(number * head.columns, head.columns);
    const auto energy = static_cast<float>(std::inner_product(row.begin(), row.end(), row.begin(), int64_t{0}));
    largest = std::max(largest, head.scales[number] * std::sqrt(energy * static_cast<float>(head.columns)));
  }
  return largest;
}

// The weights of a node that looks up or multiplies.
std::optional<ValueId> matrix_of(const Graph& graph, const Node& node) {
  const auto is_matrix = [&](ValueId id) { return graph.values[id].weights && graph.values[id].shape.size() == 2; };
  const auto found = std::ranges::find_if(node.inputs, is_matrix);
  return found != node.inputs.end() ? std::optional(*found) : std::nullopt;
}

class DecoderCalibrator {
 public:
  DecoderCalibrator(const WeightPlan& plan, const TokenSamples& samples, const Memo& memo)
      : plan_(plan),
        samples_(samples),
        memo_(memo.under(plan.recipe())),
        graph_(with_tokens(plan.uncalibrated(), samples.length())),
        links_(graph_) {}

  Graph run() && {
    if (!restore()) {
      // The float model doubles the work. Static scales cannot afford that, since smoothing has taken a pass already.
      if (!plan_.has_static_scales() && gains_by_calibration(plan_)) exact_.emplace(in_float_, 0, samples_);
      const auto wanted = [&](size_t) { return plan_.has_static_scales() ? inner_values() : std::vector<ValueId>(); };
      observe({&graph_, 1}, samples_,
              {plan_.has_static_scales() ? "quantising" : "calibrating", wanted,
               [&](size_t, size_t, const Seen& seen) { add_peaks(seen); },
               std::bind_front(&DecoderCalibrator::before_node, this)});
      memo_.keep<float>("ranges", measures_);
    }
    if (plan_.has_static_scales()) encode_activations();
    return std::move(graph_);
  }

 private:
  enum Measure { kPeak, kScoreBound, kQueryLength };

  // Returns whether the cache had every result; it may have dropped any one.
  bool restore() {
    const auto measures = memo_.find<float>("ranges");
    if (!measures) return false;
    for (const Node& node : graph_.nodes) {
      const std::optional<ValueId> matrix = matrix_of(graph_, node);
      if (matrix && plan_.calibrates(*matrix) && !recall(*matrix)) return false;
    }
    measures_ = *measures;
    return true;
  }

  bool recall(ValueId id) {
    const Value& value = graph_.values[id];
    auto stored = memo_.find<int8_t>(value.name);
    if (!stored) return false;
    const auto* scales = reinterpret_cast<const float*>(stored->at(1).data());
    const int64_t count = std::ssize(stored->at(1)) / int64_t{sizeof(float)};
    const int64_t size = std::ssize(stored->at(0));
    const int64_t rows = value.shape[0] * (plan_.has_two_terms(id) ? 2 : 1);
    adopt(id,
          {rows, size / rows, plan_.format(id).bits, size / count, std::move(stored->at(0)), {scales, scales + count}});
    return true;
  }

  // Puts a rounded matrix in the graph, so that later nodes see its error. Two terms are as good as exact, so those
  // keep their float weights.
  void adopt(ValueId id, QuantisedMatrix rounded) {
    Value& value = graph_.values[id];
    auto matrix = std::make_shared<const QuantisedMatrix>(std::move(rounded));
    LazyWeights weights = *value.weights;
    for (int64_t start = 0; LazyWeights::Part& part : weights.parts) {
      if (plan_.has_two_terms(id)) break;
      part.read = [matrix, start, width = value.shape[1]](int64_t first, int64_t count) {
        return matrix->dequantised(start + first, count, width);
      };
      start += part.rows;
    }
    weights.quantised = [matrix] { return matrix; };
    value.weights = std::make_shared<LazyWeights>(std::move(weights));
    value.encoding->scales = {std::ranges::max(matrix->scales)};
  }

  void before_node(const Node& node, std::span<Values> live) {
    if (node.op == Op::kCachedAttention && plan_.has_static_scales()) measure_queries(node, live);
    const std::optional<ValueId> id = matrix_of(graph_, node);
    if (id && plan_.calibrates(*id) && !recall(*id)) round(node, *id, live);
    if (exact_) exact_->advance();
  }

  // The residual stream that the node's output is added to.
  std::optional<ValueId> stream_of(const Node& node, const Values& live) const {
    const Node* sum = links_.sole_reader(node.outputs[0]);
    if (sum == nullptr || sum->op != Op::kAdd || !live.contains(sum->inputs[0])) return std::nullopt;
    return sum->inputs[0];
  }

  void round(const Node& node, ValueId id, std::span<const Values> live) {
    const Value& value = graph_.values[id];
    QuantisedMatrix matrix;
    if (node.op == Op::kGather) {
      matrix = *value.weights->quantised();
    } else if (plan_.has_two_terms(id)) {
      matrix = in_two_terms(value.weights->load(value.shape));
    } else {
      const WeightFormat format = plan_.format(id);
      const LayerInputs inputs(node.inputs[0], live);
      const Hessian hessian = inputs.hessian(format.gptq_run());
      const Tensor weights = value.weights->load(value.shape);
      const std::vector<float> drift = exact_ && format.bits < 8
                                           ? inputs.drift(weights, exact_->live(), stream_of(node, live.front()))
                                           : std::vector<float>();
      matrix = quantise_matrix(weights, format, &hessian, drift);
    }
    memo_.keep_bytes(value.name, {bytes_of(matrix.integers), bytes_of(matrix.scales)});
    adopt(id, std::move(matrix));
  }

  // No pair of a key is longer than 1, so the lengths of a query's pairs bound its score at any distance.
  void measure_queries(const Node& node, std::span<const Values> live) {
    const AttentionLayer layer(graph_, links_, node);
    std::vector<double> energies(layer.heads);
    float sum = 0;
    float& bound = measures_[kScoreBound][node.outputs[0]];
    for_each_rope_pair(node.inputs[0], live, layer.head_dim, [&](size_t channel, float length) {
      sum = (channel % layer.head_dim == 0 ? 0 : sum) + length;
      bound = std::max(bound, sum);
      energies[channel / layer.head_dim] += length * length;
    });
    measures_[kQueryLength][node.outputs[0]] = static_cast<float>(
        std::sqrt(std::ranges::max(energies) / static_cast<double>(samples_.length() * live.size())));
  }

  std::vector<ValueId> inner_values() const {
    std::vector<ValueId> ids;
    for (const Node& node : graph_.nodes)
      std::ranges::copy_if(node.outputs, std::back_inserter(ids), [&](ValueId id) { return !links_.is_output(id); });
    return ids;
  }

  void add_peaks(const Seen& seen) {
    for (const auto& [id, values] : seen) {
      int32_t largest = magnitude_bits(measures_[kPeak][id]);
      for (const float value : values) largest = std::max(largest, magnitude_bits(value));
      measures_[kPeak][id] = std::bit_cast<float>(largest);
      if (!std::isfinite(measures_[kPeak][id]))
        fail("{} overflows on the calibration text", links_.producer(id)->description());
    }
  }

  void encode_activations() {
    constexpr float kHeadroom = 1.5F;  // for other texts, and for RoPE at other positions
    for (Node& node : graph_.nodes) {
      for (const ValueId id : node.outputs) {
        float reach = kHeadroom * measures_[kPeak][id];
        if (node.op == Op::kGather) reach = 128 * graph_.values[node.inputs[0]].encoding->scale();
        if (links_.is_output(id)) {
          if (node.op != Op::kLinear) refuse("the logits come from {}, not from a projection", node.description());
          reach = logit_bound(*graph_.values[node.inputs[1]].weights->quantised());
        }
        graph_.values[id].encoding = within_range(power_of_two_above(reach));
      }
      if (node.op != Op::kCachedAttention) continue;
      node.attributes["score_range"] = power_of_two_above(measures_[kScoreBound][node.outputs[0]]);
      node.attributes["query_length"] = measures_[kQueryLength][node.outputs[0]];
    }
  }

  const WeightPlan& plan_;
  const TokenSamples& samples_;
  const Memo memo_;
  Graph graph_;
  const Links links_;
  const Graph in_float_ = graph_;
  std::optional<StagedRun> exact_;                                             // of that, at the same stage
  Memo::Arrays<float> measures_{3, std::vector<float>(graph_.values.size())};  // by Measure, and then by value
};

}  // namespace

bool gains_by_calibration(const WeightPlan& plan) {
  const Graph graph = plan.uncalibrated();
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const std::optional<ValueId> matrix = matrix_of(graph, node);
    return matrix && plan.calibrates(*matrix) && plan.format(*matrix).bits < 8;
  });
}

Graph calibrate_decoder(const WeightPlan& plan, const TokenSamples& samples, const Memo& memo) {
  return DecoderCalibrator(plan, samples, memo).run();
}

}  // namespace hexane
