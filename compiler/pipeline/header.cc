#include "compiler/pipeline/header.h"

#include "compiler/pipeline/classes.h"
#include "runtime/base/log.h"
#include "runtime/package/ranges.h"

namespace hexane {
namespace {

std::string name_of_source(const Path& path) { return (path.has_filename() ? path : path.parent_path()).filename(); }

// An input of bytes takes an image's pixels as they are, so its model does any scaling itself.
void check_scaling(const CompileOptions& options, const std::vector<TensorSpec>& inputs) {
  if ((options.mean.empty() && options.std.empty()) || inputs.empty()) return;
  if (std::ranges::all_of(inputs, [](const TensorSpec& input) { return input.type == DataType::kUint8; }))
    log::note("a uint8 input takes an image's own pixels, so --mean and --std have no effect");
}

// What the samples show of one input.
struct SampledInput {
  Extent all;
  double least_peak = HUGE_VAL;  // of any sample that is not all zeros

  void add(const Tensor& tensor) {
    const Extent extent = extent_of(tensor);
    all = {all.finite.hull(extent.finite), all.nans + extent.nans, all.infinities + extent.infinities};
    if (extent.finite.peak() > 0) least_peak = std::min(least_peak, extent.finite.peak());
  }

  std::unique_ptr<index::InputStatisticsT> statistics() const {
    auto result = std::make_unique<index::InputStatisticsT>();
    if (all.finite.span() >= 0) std::tie(result->low, result->high) = std::pair(all.finite.low, all.finite.high);
    result->least_peak = std::min(least_peak, all.finite.peak());
    result->has_nans = all.nans > 0;
    result->has_infinities = all.infinities > 0;
    return result;
  }
};

}  // namespace

void describe_model(const Request& request, uint64_t source_hash, index::IndexT& index, const Graph* graph) {
  const CompileOptions& options = request.options;
  index.generator = "Hexane " HEXANE_VERSION;
  index.source_name = name_of_source(request.model.path);
  index.source_hash = source_hash;

  const std::vector<TensorSpec> outputs = specs_of(index.methods.front()->outputs);
  check_scaling(options, specs_of(index.methods.front()->inputs));
  if (options.labels) index.labels = labels_for_outputs(*options.labels, outputs, graph);
  index.preprocessing = std::make_unique<index::PreprocessingT>();
  index.preprocessing->mean = request.mean;
  index.preprocessing->has_mean = !options.mean.empty();
  index.preprocessing->std = request.std;
  // Classifiers are trained on crops. Any other output describes places in the image, so none may be cut off.
  index.preprocessing->fit = request.fit.value_or(
      std::ranges::all_of(outputs, is_class_vector) ? index::ImageFit::Crop : index::ImageFit::Stretch);
}

void describe_methods(const Request& request, std::span<const Graph> methods, uint64_t source_hash,
                      index::IndexT& index) {
  for (const Graph& graph : methods) {
    add_method(graph.name, graph.specs(graph.inputs), graph.specs(graph.outputs), index);
    for (const auto [output, axis, length] : graph.bounded_outputs) {
      index.methods.back()->outputs[output]->length_output = length;
      index.methods.back()->outputs[output]->length_axis = axis;
    }
  }
  describe_model(request, source_hash, index, &methods.front());
  add_option("soc", join(request.socs, ",", &Soc::name), index);
  add_option("engine", join(request.engines, ",", &EngineCompiler::name), index);
  add_option("lora", join(request.options.adapters, ",", name_of_source), index);
}

void add_option(std::string name, std::string value, index::IndexT& index) {
  if (value.empty()) return;
  index::OptionT& option = append(index.options);
  option.name = std::move(name);
  option.value = std::move(value);
}

void record_input_statistics(const Samples& samples, bool methods_are_alike, index::IndexT& index) {
  std::map<std::pair<size_t, size_t>, SampledInput> sampled;
  const auto key = [&](size_t method, size_t input) { return std::pair(methods_are_alike ? 0 : method, input); };
  for_each_run("reading samples", index.methods.size(), samples, std::identity(),
               [&](size_t sample, size_t method, auto) {
                 if (samples.are_borrowed(method)) return;
                 for (size_t input = 0; const Tensor& tensor : samples.inputs(sample, method))
                   sampled[key(method, input++)].add(tensor);
               });
  for (size_t method = 0; method < index.methods.size(); ++method) {
    for (size_t input = 0; const auto& port : index.methods[method]->inputs) {
      if (const auto found = sampled.find(key(method, input++)); found != sampled.end())
        port->statistics = found->second.statistics();
    }
  }
}

}  // namespace hexane
