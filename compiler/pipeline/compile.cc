#include "compiler/pipeline/compile.h"

#include <set>

#include "compiler/passes/fuse.h"
#include "compiler/pipeline/calibration.h"
#include "compiler/pipeline/results.h"
#include "compiler/quant/equalise.h"
#include "compiler/quant/quantise.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

std::vector<Graph> import_methods(const OnnxModel& model, const Request& request) {
  std::vector<Graph> methods;
  methods.reserve(request.shapes.size());
  for (const ShapesByName& shapes : request.shapes) fuse(methods.emplace_back(model.import(shapes)));
  return methods;
}

void check_support(const EngineCompiler& engine, const Graph& graph) {
  std::vector<std::string> problems;
  std::set<std::string> types;
  size_t count = 0;
  for (const Node& node : graph.nodes) {
    const std::optional<std::string> refusal = engine.refusal(graph, node);
    count += refusal.has_value();
    if (refusal && types.insert(node.type()).second)
      problems.push_back(formatted("{}: {}", node.description(), *refusal));
  }
  if (count == 0) return;
  fail(
      "the {} engine cannot run {} of the model. The first of each type:\n  {}\nRemove or replace them, or use "
      "--engine cpu",
      engine.name(), plural(count, "node"), join(problems, "\n  "));
}

void check_labels(const std::vector<std::string>& labels, const Path& file, const std::vector<TensorSpec>& outputs) {
  const auto has_such_an_axis = [&](const TensorSpec& output) {
    return std::ranges::count(output.shape, std::ssize(labels)) > 0;
  };
  if (file.empty() || std::ranges::any_of(outputs, has_such_an_axis)) return;
  fail("{} has {}, but no output has that many classes ({}); it needs one line for each", file.string(),
       plural(labels.size(), "label"), join(outputs, "; ", [](const TensorSpec& output) { return to_string(output); }));
}

void add_ports(const std::vector<TensorSpec>& specs, List<index::PortT>& ports) {
  for (const TensorSpec& spec : specs) {
    index::PortT& port = append(ports);
    port.name = spec.name;
    port.type = static_cast<int>(spec.type);
    port.shape = spec.shape;
  }
}

void describe_model(const CompileOptions& options, const Request& request, std::span<const Graph> methods,
                    index::IndexT& index) {
  index.generator = "Hexane " HEXANE_VERSION;
  index.source_name = options.model.filename().string();
  for (const Graph& graph : methods) {
    index::MethodT& method = append(index.methods);
    method.name = "forward";
    for (const Shape& shape : graph.shapes(graph.inputs))
      method.name += methods.size() > 1 ? "_" + to_string(shape) : "";
    add_ports(graph.specs(graph.inputs), method.inputs);
    add_ports(graph.specs(graph.outputs), method.outputs);
  }

  const std::vector<TensorSpec> outputs = specs_of(index.methods.front()->outputs);
  check_labels(request.labels, options.labels, outputs);
  index.labels = request.labels;
  index.preprocessing = std::make_unique<index::PreprocessingT>();
  index.preprocessing->mean = request.mean;
  index.preprocessing->std = request.std;
  // Classifiers are trained on crops. Any other output describes places in the image, so none may be cut off.
  index.preprocessing->fit = request.fit.value_or(
      std::ranges::all_of(outputs, is_class_vector) ? index::ImageFit::Crop : index::ImageFit::Stretch);

  for (const auto& [name, value] : {std::pair{"soc", join(request.socs, ",", &Soc::name)},
                                    {"engine", join(request.engines, ",", &EngineCompiler::name)},
                                    {"quant", request.recipe},
                                    {"shape", join(options.shapes, " ")}}) {
    if (value.empty()) continue;
    index::OptionT& option = append(index.options);
    option.name = name;
    option.value = value;
  }
}

std::vector<Graph> quantise_methods(std::vector<Graph> methods, const CalibrationSet& samples) {
  Statistics statistics;
  samples.measure(methods, Calibrator::Pass::kChannels, statistics);
  for (Graph& graph : methods) equalise(graph, statistics);
  samples.measure(methods, Calibrator::Pass::kHistograms, statistics);
  for (Graph& graph : methods) quantise(graph, statistics);
  return methods;
}

void add_target(const EngineCompiler& engine, const Soc& soc, std::span<const Graph> methods, PackageWriter& package) {
  index::TargetT& target = append(package.index().targets);
  target.soc = soc.name;
  target.engine = engine.name();
  target.arch = soc.arch.value_or(0);
  target.vtcm_mb = soc.vtcm_mb();
  engine.compile(methods, soc, package, target);
}

}  // namespace

Path compile(const CompileOptions& options) {
  const Request request(options);
  const OnnxModel model(options.model);
  const std::vector<Graph> methods = import_methods(model, request);
  for (const EngineCompiler* engine : request.engines) {
    for (const Graph& graph : methods) check_support(*engine, graph);
  }

  PackageWriter package;
  package.index().source_hash = model.hash();
  describe_model(options, request, methods, package.index());

  std::vector<Graph> quantised;
  if (!request.recipe.empty()) quantised = quantise_methods(methods, {options, *package.index().preprocessing});

  for (const EngineCompiler* engine : request.engines) {
    for (const Soc& soc : request.socs) add_target(*engine, soc, engine->quantised() ? quantised : methods, package);
  }
  package.write(request.output);
  return request.output;
}

}  // namespace hexane
