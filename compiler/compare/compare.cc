#include "compiler/compare/compare.h"

#include <algorithm>

#include "compiler/compare/judge.h"
#include "compiler/compare/outputs.h"
#include "compiler/compare/verdict.h"
#include "compiler/engines/registry.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/interpreter/observe.h"
#include "compiler/transforms/passes.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/package/plans.h"

namespace hexane::compare {
namespace {

std::string signature(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs) {
  const auto text = [](const TensorSpec& spec) { return to_string(spec); };
  return formatted("takes {} and gives {}", join(inputs, ", ", text), join(outputs, ", ", text));
}

Graph import_source(const OnnxModel& model, const index::MethodT& method, OnnxModel::Reading reading) {
  ShapesByName shapes;
  for (const auto& port : method.inputs) shapes[port->name] = port->shape;
  Graph graph = model.import(shapes, reading);
  const std::string own = signature(graph.specs(graph.inputs), graph.specs(graph.outputs));
  const std::string wanted = signature(specs_of(method.inputs), specs_of(method.outputs));
  if (own != wanted) fail("it {}, but the package {}", own, wanted);
  return graph;
}

bool has_no_number(const Tensor& tensor) {
  return tensor.type() == DataType::kFloat32 && !tensor.bytes().empty() &&
         std::ranges::none_of(tensor.values<float>(), [](float x) { return std::isfinite(x); });
}

LayerReport describe(const Layer& layer) {
  const Probe& probe = layer.probe();
  LayerReport report{.name = probe.node != nullptr ? probe.node->name : probe.value().name,
                     .type = probe.sealed ? "EPContext" : "Quantise",
                     .widths = probe.is_quantised() ? formatted("{}a", probe.value().bits) : "",
                     .output = spec_of(probe.value()),
                     .inputs = {},
                     .judged = layer.judged()};
  if (probe.node == nullptr) return report;
  constexpr size_t kLongestChain = 4;
  report.type = layer.nodes().size() <= kLongestChain
                    ? join(layer.nodes(), "+", &Node::type)
                    : formatted("{} and {} more", probe.node->type, layer.nodes().size() - 1);
  report.widths = widths_of(*probe.partition, *probe.node);
  return report;
}

// Follows a run, and takes the float model along one layer at a time. It holds only the values still to be read.
class Follower {
 public:
  // `graph` is the source as the compiler rewrote it before quantising.
  Follower(const Graph& source, const Graph& graph, const index::PlanT& plan, Parts parts, Tracer& tracer,
           Report& report)
      : source_(source, source.nodes, source.inputs, source.outputs),
        graph_(graph),
        plan_(plan),
        tracer_(tracer),
        report_(report),
        layers_(cut_into_layers(graph, tracer.probes())) {
    std::map<ValueId, size_t> made_by;
    std::map<ValueId, size_t> last_readers;
    for (size_t probe = 0; probe < layers_.size(); ++probe) {
      const std::optional<Layer>& layer = layers_[probe];
      if (!layer) continue;
      LayerReport& row = report.layers.emplace_back(describe(*layer));
      for (const ValueId id : layer->inputs()) {
        if (made_by.contains(id)) row.inputs.push_back(made_by[id]);
        last_readers[id] = steps_.size();
      }
      last_readers[layer->output()] = made_by[layer->output()] = rows_[probe] = steps_.size();
      steps_.push_back({*layer, Judge(graph, *layer)});
    }
    outputs_.emplace(graph, plan, std::move(parts), made_by);
    for (const auto& [id, step] : last_readers) {
      if (!outputs_->needs(graph.values[id])) steps_[step].finished.push_back(id);
    }
  }

  void follow(std::span<const Tensor> inputs, bool check_device) {
    live_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) live_.emplace(graph_.inputs[i], Live{inputs[i], inputs[i]});
    std::map<std::string, Tensor> delivered = tracer_.run(inputs, [&](size_t probe, const Tensor& held) {
      if (rows_.contains(probe)) step(rows_[probe], held);
    });
    for (const auto& part : plan_.output_parts) {
      if (const auto found = delivered.find(part->value->name); found != delivered.end() && !part->value->gains.empty())
        found->second = with_gains(found->second, *part->value);
    }
    std::vector<Tensor> source;
    source_.run(std::vector<ort::View>(inputs.begin(), inputs.end()), [&](std::span<const ort::View> results) {
      std::ranges::transform(results, std::back_inserter(source), &ort::View::copy);
    });
    if (std::ranges::all_of(source, has_no_number))
      fail("the float model gives only infinities or NaNs for an input, so there is nothing to compare with");
    const auto find_delivered = [&](const std::string& name) {
      return delivered.contains(name) ? &delivered.at(name) : nullptr;
    };
    outputs_->add({source, lookup(&Live::exact), lookup(&Live::produced), find_delivered, check_device});
  }

  void conclude() {
    for (size_t i = 0; i < steps_.size(); ++i) steps_[i].judge.conclude(report_.layers[i]);
    report_.outputs = outputs_->conclude();
  }

 private:
  struct Step {
    const Layer& layer;
    Judge judge;
    std::vector<ValueId> finished = {};
  };
  struct Live {
    Tensor exact;                        // in the float model
    Tensor produced;                     // by the engine
    std::optional<Tensor> entered = {};  // and quantised since, for the NPU
  };

  OutputJudge::Lookup lookup(Tensor Live::* form) const {
    std::map<std::string_view, const Tensor*> tensors;
    for (const auto& [id, value] : live_) tensors.emplace(graph_.values[id].name, &(value.*form));
    return [tensors = std::move(tensors)](const std::string& name) {
      return tensors.contains(name) ? tensors.at(name) : nullptr;
    };
  }

  void step(size_t position, const Tensor& held) {
    auto& [layer, judge, finished] = steps_[position];
    LayerReport& row = report_.layers[position];
    const bool entering = layer.nodes().empty();
    std::vector<const Tensor*> exact_inputs;
    std::vector<const Tensor*> inputs;
    for (const ValueId id : layer.inputs()) {
      const Live& value = live_.at(id);
      exact_inputs.push_back(&value.exact);
      inputs.push_back(value.entered && !entering && !layer.probe().on_cpu() ? &*value.entered : &value.produced);
    }
    Tensor exact = layer.run(exact_inputs);
    const index::ValueT& value = layer.probe().value();
    Tensor expected = as_felt(without_gains(layer.run(inputs), value), value);
    check_spec(held, row.output);
    check_spec(expected, row.output);
    const Tensor felt = as_felt(held, value);
    judge.observe(inputs, expected, felt);

    const Tensor seen = with_gains(felt, value);
    row.own.add(seen, with_gains(std::move(expected), value));
    row.accumulated.add(seen, with_gains(as_felt(without_gains(exact, value), value), value));
    Tensor actual = with_gains(held, value);

    if (entering) {
      live_.at(layer.output()).entered = std::move(actual);
    } else {
      live_.emplace(layer.output(), Live{std::move(exact), std::move(actual)});
    }
    for (const ValueId id : finished) live_.erase(id);
  }

  const Runner source_;
  const Graph& graph_;
  const index::PlanT& plan_;
  Tracer& tracer_;
  Report& report_;
  const std::vector<std::optional<Layer>> layers_;
  std::vector<Step> steps_;
  std::map<size_t, size_t> rows_;  // by probe
  std::map<ValueId, Live> live_;
  std::optional<OutputJudge> outputs_;
};

}  // namespace

Report compare(Session& session, size_t method, const Samples& samples, const Options& options) {
  const index::IndexT& index = session.package().index();
  const OnnxModel model(ModelFile{options.model});
  Report report = start_report(session, options, method, samples.size(), model.hash());
  const std::string stranger = formatted("{} is not the source of {}, which was compiled from another file, named {}",
                                         report.model, report.package, index.source_name);
  std::vector<const EngineCompiler*> engines;
  for (const auto& target : index.targets) engines.push_back(&find_engine(target->engine));
  const bool uses_npu = std::ranges::any_of(engines, &EngineCompiler::uses_npu);
  const Graph source = within(report.same_source ? report.model : stranger, [&] {
    return import_source(model, *index.methods[method],
                         uses_npu ? OnnxModel::Reading::kForNpu : OnnxModel::Reading::kEncoded);
  });
  Graph graph = source;
  transform(graph, [&](Op op) { return any_decomposes(engines, op); });
  if (!report.same_source) log::note("{}; whatever differs between the two will show as error", stranger);

  Tracer tracer(session, method);
  Follower follower(source, graph, *session.target().plans[method], find_parts({&graph, 1}, samples).front(), tracer,
                    report);
  const bool check_device = report.engine == "qnn" && session.device().kind != Device::Kind::kHost &&
                            std::ranges::none_of(tracer.probes(), &Probe::sealed);
  for (size_t n = 0; n < samples.size(); ++n) {
    options.progress("comparing", n, samples.size());
    follower.follow(samples.inputs(n, 0), check_device);
  }
  options.progress("comparing", samples.size(), samples.size());
  follower.conclude();
  reach_verdict(report);
  return report;
}

Report start_report(const Session& session, const Options& options, size_t method, size_t samples,
                    uint64_t source_hash) {
  const index::IndexT& index = session.package().index();
  return {.model = options.model.string(),
          .package = session.package().name(),
          .engine = session.target().engine,
          .device = name_of(session.device()),
          .soc = session.device().soc.name,
          .method = index.methods[method]->name,
          .samples = samples,
          .same_source = source_hash == index.source_hash,
          .min_sqnr = options.min_sqnr};
}

}  // namespace hexane::compare
