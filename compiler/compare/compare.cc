#include "compiler/compare/compare.h"

#include <algorithm>

#include "compiler/compare/evaluator.h"
#include "compiler/compare/outputs.h"
#include "compiler/engines/registry.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/interpreter/streams.h"
#include "compiler/models/transformer.h"
#include "compiler/pipeline/states.h"
#include "compiler/transforms/passes.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane::compare {
namespace {

std::string signature(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs) {
  const auto text = [](const TensorSpec& spec) { return to_string(spec); };
  return formatted("takes {} and gives {}", join(inputs, ", ", text), join(outputs, ", ", text));
}

// The float model that a package was compiled from.
struct Source {
  uint64_t hash;
  std::function<Graph()> import;  // for the method
};

// Each is NAME=VALUE, and only a name can have spaces.
std::vector<std::string> fixed_inputs_of(const index::IndexT& index) {
  const auto option = std::ranges::find(index.options, "fix", &index::OptionT::name);
  std::vector<std::string> texts;
  for (std::string rest = option != index.options.end() ? (*option)->value : ""; !rest.empty();)
    rest.erase(0, texts.emplace_back(rest.substr(0, rest.find(' ', rest.find('=')))).size() + 1);
  return texts;
}

Source open_source(const Options& options, const index::IndexT& index, const index::MethodT& method, bool uses_npu) {
  if (index.language_model) {
    const auto checkpoint =
        std::make_shared<const Checkpoint>(open_checkpoint(options.model, options.adapters, options.progress));
    const int64_t tokens = method.inputs.at(0)->shape.at(1);
    return {checkpoint->hash(),
            [=, &index] { return with_tokens(transformer_graph(*checkpoint, index.language_model->context), tokens); }};
  }
  if (!options.adapters.empty()) fail(Code::kUsage, "--lora is for language models");
  if (std::ranges::any_of(method.inputs, [](const auto& input) { return !!input->camera; }))
    fail(Code::kUsage,
         "the package takes a camera's frames, which the model does not; compile it without --camera to compare its "
         "layers");
  const auto model = std::make_shared<const OnnxModel>(ModelFile{options.model}, fixed_inputs_of(index));
  ShapesByName shapes;
  for (const auto& port : method.inputs) shapes[port->name] = port->shape;
  for (const auto& state : method.states) shapes[state->input->name] = state->input->shape;
  LengthsByName lengths;
  for (const auto& port : method.outputs) {
    if (port->length_output) lengths[port->name] = port->shape[port->length_axis];
  }
  const auto reading = uses_npu ? OnnxModel::Reading::kForNpu : OnnxModel::Reading::kEncoded;
  return {model->hash(), [=] { return model->import(shapes, reading, lengths); }};
}

// Ties the graph's state as the package has it, and leaves it the package's outputs.
Graph with_states(Graph graph, const index::MethodT& method) {
  tie_states(map_to_vector(method.states, [](const auto& state) { return state->output + ":" + state->input->name; }),
             {&graph, 1});
  if (graph.ties.size() < graph.outputs.size()) {
    for (const Tie tie : graph.ties) std::erase(graph.outputs, tie.output);
  }
  return graph;
}

void check_source(const Graph& graph, const index::MethodT& method, const index::PlanT& plan) {
  std::vector<ValueId> inputs = graph.inputs;
  for (const Tie tie : graph.ties) std::erase(inputs, tie.input);
  const std::string own = signature(graph.specs(inputs), graph.specs(graph.outputs));
  const std::string wanted = signature(specs_of(method.inputs), specs_of(method.outputs));
  if (own != wanted) fail("it {}, but the package {}", own, wanted);
  // Rotation may have added nodes, but no norms.
  const List<index::NodeT>& nodes = plan.partitions[0]->nodes;
  if (graph.has_state() && std::ranges::count(graph.nodes, Op::kRMSNormalization, &Node::op) !=
                               std::ranges::count(nodes, info(Op::kRMSNormalization).name, &index::NodeT::type))
    fail("it has other layers than the package's source");
}

Tensor start_of_text(const Tensor& tokens, int64_t context) {
  constexpr int64_t kMostTokens = 128;
  return gather(tokens, {1, std::min({tokens.shape()[1], kMostTokens, context})}, {0, {0, 1}});
}

bool has_no_number(const Tensor& tensor) { return !tensor.bytes().empty() && extent_of(tensor).finite.span() < 0; }

// A language model's layer goes by the type of its last node alone, since one command fuses the others with that.
LayerReport describe(const Graph& graph, const Layer& layer) {
  const Tap& tap = layer.tap();
  LayerReport report{.name = tap.node != nullptr ? tap.node->name : tap.value().name,
                     .type = tap.is_opaque ? "EPContext" : "Quantise",
                     .widths = tap.is_quantised() ? formatted("{}a", tap.value().bits) : "",
                     .output = spec_of(tap.value()),
                     .inputs = {},
                     .judged = layer.judged()};
  if (tap.node == nullptr) return report;
  constexpr size_t kLongestChain = 4;
  const size_t length = graph.has_state() ? 1 : layer.nodes().size();
  report.type = length <= kLongestChain ? join(std::span(layer.nodes()).last(length), "+", &Node::type)
                                        : formatted("{} and {} more", tap.node->type, length - 1);
  report.widths = widths_of(*tap.partition, *tap.node);
  return report;
}

// Follows a run, and takes the float model along one layer at a time. It holds only the values still to be read.
class Comparison {
 public:
  // `graph` is the source as the compiler rewrote it before quantising.
  Comparison(const Graph& source, Graph graph, Session& session, size_t method, const Samples& samples, Report& report)
      : graph_(std::move(graph)),
        session_(session),
        plan_(*session.target().plans[method]),
        tracer_(make_tracer(session, method)),
        report_(report),
        layers_(cut_into_layers(graph_, tracer_->taps)) {
    std::map<ValueId, size_t> made_by;
    std::map<ValueId, size_t> last_readers;
    for (size_t tap = 0; tap < layers_.size(); ++tap) {
      const std::optional<Layer>& layer = layers_[tap];
      if (!layer) continue;
      LayerReport& entry = report.layers.emplace_back(describe(graph_, *layer));
      for (const ValueId id : layer->inputs()) {
        if (made_by.contains(id)) entry.inputs.push_back(made_by[id]);
        last_readers[id] = rows_.size();
      }
      last_readers[layer->output()] = made_by[layer->output()] = row_of_tap_[tap] = rows_.size();
      rows_.push_back({*layer, has_tokens_ ? token_scale_evaluator(graph_, *layer, session.package().index())
                                           : static_scale_evaluator(graph_, *layer)});
    }
    // A language model's logits are one part, and no pass rewrites its graph.
    const ValueId first = graph_.outputs.front();
    outputs_.emplace(graph_, plan_,
                     has_tokens_ ? Parts{{first, graph_.values[first], 0}} : find_parts({&graph_, 1}, samples).front(),
                     made_by);
    if (!has_tokens_) source_.emplace(source, source.nodes, source.inputs, source.outputs);
    for (const auto& [id, row] : last_readers) {
      if (!outputs_->needs(graph_.values[id])) rows_[row].finished.push_back(id);
    }
  }

  void add(std::span<const Tensor> inputs) {
    if (has_tokens_) graph_ = with_tokens(std::move(graph_), inputs[0].shape()[1]);  // its nodes do not move
    live_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) live_.emplace(graph_.inputs[i], Live{inputs[i], inputs[i]});
    auto [delivered, on_host] = tracer_->run(without_state(inputs), [&](size_t tap, const Tensor& held) {
      if (row_of_tap_.contains(tap)) compare_layer(row_of_tap_[tap], held);
    });
    for (const auto& part : plan_.output_parts) {
      if (const auto found = delivered.find(part->value->name); found != delivered.end() && !part->value->gains.empty())
        found->second = with_gains(found->second, *part->value);
    }

    const std::vector<Tensor> source = run_source(inputs);
    OutputEvaluator::Run run{source, {}, {}, {}, tracer_->checks_device};
    for (const auto& [id, value] : live_) {
      run.exact[graph_.values[id].name] = &value.exact;
      run.produced[graph_.values[id].name] = &value.produced;
    }
    for (const auto& [name, tensor] : on_host) run.produced[name] = &tensor;
    for (const auto& [name, tensor] : delivered) run.delivered[name] = &tensor;
    outputs_->add(run);
  }

  // A step of a stream, from the package's own state.
  void add_streamed(std::span<const Tensor> inputs, std::span<const Tensor> given, size_t method) {
    outputs_->add_streamed(session_.run(method, given), run_source(inputs));
  }

  void conclude() {
    for (size_t i = 0; i < rows_.size(); ++i) rows_[i].evaluator->conclude(report_.layers[i]);
    report_.outputs = outputs_->conclude();
    reach_verdict(report_);
  }

 private:
  struct Row {
    const Layer& layer;
    std::unique_ptr<LayerEvaluator> evaluator;
    std::vector<ValueId> finished = {};  // the values that no later layer reads
  };

  struct Live {
    Tensor exact;                        // in the float model
    Tensor produced;                     // by the engine
    std::optional<Tensor> entered = {};  // and quantised since, for the NPU
  };

  // The others, once the session has been given the state.
  std::vector<Tensor> without_state(std::span<const Tensor> inputs) {
    std::vector<Tensor> others;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (std::ranges::count(graph_.ties, graph_.inputs[i], &Tie::input) == 0) {
        others.push_back(inputs[i]);
      } else {
        session_.state()->write(graph_.values[graph_.inputs[i]].name, inputs[i].bytes());
      }
    }
    return others;
  }

  std::vector<Tensor> run_source(std::span<const Tensor> inputs) const {
    if (!source_) return {};
    std::vector<Tensor> outputs = ort::outputs_of(*source_, inputs);
    if (std::ranges::all_of(outputs, has_no_number))
      fail("the float model gives only infinities or NaNs for an input, so there is nothing to compare with");
    return outputs;
  }

  void compare_layer(size_t row, const Tensor& held) {
    auto& [layer, evaluator, finished] = rows_[row];
    const bool entering = layer.nodes().empty();
    Inputs exact_inputs;
    Inputs inputs;
    for (const ValueId id : layer.inputs()) {
      const Live& value = live_.at(id);
      exact_inputs.push_back(&value.exact);
      inputs.push_back(value.entered && !entering && !layer.tap().on_cpu() ? &*value.entered : &value.produced);
    }

    std::vector<Tensor> outputs = layer.run(std::array{exact_inputs, inputs});
    Tensor& exact = outputs[0];
    const index::ValueT& value = layer.tap().value();
    Tensor expected = clamped(without_gains(std::move(outputs[1]), value), value);
    check_spec(held, graph_.values[layer.output()]);
    check_spec(expected, graph_.values[layer.output()]);
    Tensor seen = clamped(held, value);
    evaluator->observe(inputs, expected, seen);

    seen = with_gains(std::move(seen), value);
    const auto add = [&](Accuracy& accuracy, const Tensor& reference) {
      has_tokens_ ? accuracy.add_rows(seen, reference) : accuracy.add(seen, reference);
    };
    LayerReport& entry = report_.layers[row];
    entry.output = graph_.values[layer.output()];
    add(entry.own, with_gains(std::move(expected), value));
    add(entry.accumulated, with_gains(clamped(without_gains(exact, value), value), value));

    Tensor actual = with_gains(held, value);
    if (entering) {
      live_.at(layer.output()).entered = std::move(actual);
    } else {
      live_.emplace(layer.output(), Live{std::move(exact), std::move(actual)});
    }
    for (const ValueId id : finished) live_.erase(id);
  }

  Graph graph_;
  const bool has_tokens_ = graph_.has_state();
  Session& session_;
  const index::PlanT& plan_;
  const std::unique_ptr<Tracer> tracer_;
  Report& report_;
  const std::vector<std::optional<Layer>> layers_;  // for each tap
  std::vector<Row> rows_;
  std::map<size_t, size_t> row_of_tap_;
  std::map<ValueId, Live> live_;
  std::optional<Interpreter> source_;
  std::optional<OutputEvaluator> outputs_;
};

}  // namespace

Report compare(Session& session, size_t method, const Samples& given, const Options& options) {
  const index::IndexT& index = session.package().index();
  const std::vector engines =
      map_to_vector(index.targets, [](const auto& target) { return &find_engine(target->engine); });
  const Source file =
      open_source(options, index, *index.methods[method], std::ranges::any_of(engines, &EngineCompiler::uses_npu));
  Report report{.model = options.model.string(),
                .package = session.package().name(),
                .engine = session.target().engine,
                .device = name_of(session.device()),
                .soc = session.device().soc.name,
                .method = index.methods[method]->name,
                .samples = given.size(),
                .same_source = file.hash == index.source_hash,
                .min_sqnr = options.min_sqnr};

  std::string mismatch = formatted("{} is not the source of {}, which was compiled from another file, named {}",
                                   report.model, report.package, index.source_name);
  if (const auto lora = std::ranges::find(index.options, "lora", &index::OptionT::name); lora != index.options.end())
    mismatch += formatted(", with --lora {}, which compare needs too", (*lora)->value);
  const Graph source = within(report.same_source ? report.model : mismatch, [&] {
    Graph graph = file.import();
    check_source(with_states(graph, *index.methods[method]), *index.methods[method], *session.target().plans[method]);
    return graph;
  });
  Graph graph = source;
  transform(graph, [&](Op op) { return any_decomposes(engines, op); });
  if (!report.same_source) log::note("{}; whatever differs between the two will show as error", mismatch);

  graph = with_states(std::move(graph), *index.methods[method]);
  // Each step starts from the float model's state, so that a layer is blamed only for its own errors.
  const std::optional<Streams> streams =
      graph.ties.empty() ? std::nullopt : std::make_optional<Streams>(given, std::span(&graph, 1));
  const Samples& samples = streams ? *streams : given;
  Comparison comparison(with_states(source, *index.methods[method]), std::move(graph), session, method, samples,
                        report);
  for (size_t n = 0; n < samples.size(); ++n) {
    options.progress("comparing", n, samples.size());
    std::vector<Tensor> inputs = samples.inputs(n, 0);
    if (index.language_model) inputs[0] = start_of_text(inputs[0], index.language_model->context);
    comparison.add(inputs);
  }
  options.progress("comparing", samples.size(), samples.size());
  for (size_t n = 0; streams && n < samples.size(); ++n) {
    if (!given.follows(n)) session.state()->reset();
    comparison.add_streamed(samples.inputs(n, 0), given.inputs(n, 0), method);
  }
  comparison.conclude();
  return report;
}

}  // namespace hexane::compare
