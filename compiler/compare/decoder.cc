#include "compiler/compare/decoder.h"

#include "compiler/compare/verdict.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/models/transformer.h"
#include "compiler/pipeline/text_accuracy.h"
#include "compiler/quant/weights/matrix.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/package/plans.h"

namespace hexane::compare {
namespace {

// To 8 bits, in groups along each row.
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

// Each row has the same weight, or the few tokens with outliers would hide all others.
void add_rows(Accuracy& accuracy, Tensor actual, Tensor expected) {
  const size_t row = expected.shape().back();
  for (size_t start = 0; start < expected.values<float>().size(); start += row) {
    double energy = 0;
    for (const float x : expected.values<float>().subspan(start, row)) energy += double{x} * x;
    for (Tensor* tensor : {&actual, &expected}) {
      for (float& x : tensor->values<float>().subspan(start, row))
        x = static_cast<float>(x / std::sqrt(energy + 1e-60));
    }
  }
  accuracy.add(actual, expected);
}

// Takes two texts through the float model: as it would have them, and as the engine had them.
class TextFollower {
 public:
  TextFollower(const Graph& model, Session& session, Report& report)
      : model_(model), partition_(*session.target().plans[0]->partitions[0]), report_(report) {
    for (const auto& option : session.package().index().options) {
      if (option->name == "group-size") group_ = std::max(whole_number<size_t>(option->value).value_or(0), group_);
    }
  }

  // `of_graph` has the logits of the engine's QDQ graph on the CPU, if that is to be checked too.
  void follow(const std::vector<int32_t>& tokens, const TextTrace& traced, const std::vector<float>& of_graph) {
    const Graph graph = with_tokens(model_, std::ssize(tokens));
    if (graph.nodes.size() != partition_.nodes.size()) fail("it has other layers than the package's source");
    const Node* node = nullptr;
    std::optional<Tensor> rounded;
    std::optional<Tensor> exact;
    Values actuals;
    size_t row = 0;
    const auto before_node = [&](const Node& next, std::span<Values> live) {
      for (auto& [id, actual] : std::exchange(actuals, {})) live[1].insert_or_assign(id, std::move(actual));
      node = &next;
      rounded = is_sealed_ ? std::nullopt : rounded_result(graph, next, live[1], tokens);
    };
    const auto visit = [&](size_t text, size_t, const Seen& seen) {
      const Value& output = graph.values[node->outputs[0]];
      if (!traced.contains(output.name)) return;
      const Tensor result(DataType::kFloat32, output.shape, bytes_of(seen.at(node->outputs[0])));
      if (text == 0) {
        exact = result;
        return;
      }
      if (row == report_.layers.size()) add_layer(graph, *node);
      const Tensor actual = make_tensor(DataType::kFloat32, output.shape, traced.at(output.name));
      add_rows(report_.layers[row].accumulated, actual, *exact);
      add_rows(report_.layers[row].own, actual, result);
      if (rounded) add_rows(explained_[row], *rounded, result);
      if (!of_graph.empty() && node->outputs[0] == graph.outputs[0]) {
        const Tensor due = make_tensor(DataType::kFloat32, output.shape, of_graph);
        add_rows(graph_ ? *graph_ : graph_.emplace(), due, *exact);
        add_rows(engine_ ? *engine_ : engine_.emplace(), actual, due);
      }
      actuals.emplace(node->outputs[0], actual);
      ++row;
    };
    std::vector<ValueId> wanted;
    for (const Node& each : graph.nodes) wanted.push_back(each.outputs[0]);
    observe({&graph, 1}, TokenSamples({tokens, tokens}, [](auto...) {}),
            {"", [&](size_t) { return wanted; }, visit, before_node});
  }

  void conclude() {
    constexpr double kMargin = 8;         // dB; calibration spends error where it matters least
    constexpr double kOfArithmetic = 38;  // dB; the other kernels keep 13 bits or more
    for (size_t row = 0; row < report_.layers.size() && !is_sealed_; ++row) {
      LayerReport& layer = report_.layers[row];
      const bool has_weights = explained_.contains(row);
      if (!has_weights) std::tie(layer.cause, layer.advice) = std::pair("arithmetic", "nothing can lessen it");
      const double least = has_weights ? std::min(*explained_[row].sqnr() - kMargin, kOfArithmetic) : kOfArithmetic;
      if (layer.own.is_poor(least))
        layer.fault = formatted("alone it gives {}, where {:.0f} dB or more is due", layer.own.text(), least);
    }
    const LayerReport& last = report_.layers.back();
    report_.outputs.push_back({last.output, report_.layers.size() - 1, last.accumulated, {}, graph_, engine_});
  }

 private:
  // What plain rounding to the package's bits would give, for a node with a matrix.
  std::optional<Tensor> rounded_result(const Graph& graph, const Node& node, const Values& live,
                                       const std::vector<int32_t>& tokens) const {
    const bool multiplies = node.op == Op::kLinear;
    if (!multiplies && node.op != Op::kGather) return std::nullopt;
    const index::NodeT& entry = *partition_.nodes[&node - graph.nodes.data()];
    const int bits = partition_.values[entry.inputs.at(multiplies ? 1 : 0)]->bits == 4 ? 4 : 8;
    const auto round = [&](const Tensor& matrix) {
      const Shape& shape = matrix.shape();
      return make_tensor(
          DataType::kFloat32, shape,
          quantise_matrix(matrix, {bits, WeightFormat::Scales::kBlock}).dequantised(0, shape[0], shape[1]));
    };
    const Shape& shape = graph.values[node.outputs[0]].shape;
    if (!multiplies)
      return round(graph.values[node.inputs[0]].weights->take(tokens).reshaped({shape[1], shape[2]})).reshaped(shape);
    Values values;
    values.emplace(node.inputs[0], in_groups(live.at(node.inputs[0]), group_));
    values.emplace(node.inputs[1], round(graph.values[node.inputs[1]].load()));
    Runner(graph, {&node, 1}, {node.inputs[0], node.inputs[1]}, node.outputs).advance(values);
    return values.at(node.outputs[0]);
  }

  void add_layer(const Graph& graph, const Node& source) {
    const index::NodeT& node = *partition_.nodes[&source - graph.nodes.data()];
    LayerReport layer{node.name, node.type,  widths_of(partition_, node), graph.values[source.outputs[0]],
                      {},        !is_sealed_};
    const auto is_quantised = [&](ValueId id) {
      return graph.values[id].weights && !graph.values[id].weights->parts[0].quantised_as.empty();
    };
    const bool is_float = std::ranges::none_of(source.inputs, is_quantised);
    const bool is_coarse = layer.widths.ends_with("4w") && is_float;
    layer.cause = is_coarse || report_.layers.empty() ? "weights" : "operands";
    layer.advice = is_coarse                          ? "--calib lessens that, and --quant q8 more"
                   : group_ > QuantisedMatrix::kBlock ? "--group-size 32 lessens that"
                                                      : "no option gives it more bits";
    if (is_sealed_)
      layer.advice = "on qnn only the logits can be seen; 8 bits, or --calib with text like this, lessens it";
    if (!report_.layers.empty()) layer.inputs.push_back(report_.layers.size() - 1);
    if (source.op == Op::kAdd) layer.inputs.push_back(std::exchange(stream_, report_.layers.size()));
    report_.layers.push_back(std::move(layer));
  }

  const Graph& model_;
  const index::PartitionT& partition_;
  Report& report_;
  const bool is_sealed_ = partition_.program.AsQnnProgram() != nullptr;  // it shows only the logits
  std::optional<Accuracy> graph_;
  std::optional<Accuracy> engine_;
  size_t group_ = QuantisedMatrix::kBlock;
  size_t stream_ = 0;  // the layer that wrote it last
  std::map<size_t, Accuracy> explained_;
};

}  // namespace

Report compare_decoder(Session& session, std::span<const std::vector<int32_t>> inputs, const Options& options) {
  constexpr size_t kMostTokens = 128;
  llm::Context context(session);
  const Checkpoint checkpoint = open_checkpoint(options.model, options.progress);
  Report report = start_report(session, options, 0, inputs.size(), checkpoint.hash());
  const Graph model = transformer_graph(checkpoint, static_cast<int64_t>(context.capacity()));
  TextFollower follower(model, session, report);
  std::optional<Session> host;
  if (!session.engine().is_exact && session.device().kind != Device::Kind::kHost) {
    session.engine().check_available(session.package(), session.target(), session.on_host());
    host.emplace(session.package(), session.on_host());
  }
  for (size_t n = 0; n < inputs.size(); ++n) {
    options.progress("comparing", n, inputs.size());
    std::vector<int32_t> tokens = inputs[n];
    tokens.resize(std::min({tokens.size(), kMostTokens, context.capacity()}));
    const auto all = [](const auto&) { return true; };
    const auto traced = trace_text(context, tokens, all);
    std::vector<float> of_graph;
    if (host) {
      llm::Context on_host(*host);
      of_graph = trace_text(on_host, tokens, all).at("logits");
    }
    within(report.model, [&] { follower.follow(tokens, traced, of_graph); });
  }
  options.progress("comparing", inputs.size(), inputs.size());
  follower.conclude();
  reach_verdict(report);
  return report;
}

}  // namespace hexane::compare
