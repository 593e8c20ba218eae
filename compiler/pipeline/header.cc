#include "compiler/pipeline/header.h"

#include "compiler/pipeline/classes.h"
#include "runtime/base/log.h"
#include "runtime/package/ranges.h"

namespace hexane {
namespace {

// An input of bytes takes an image's pixels as they are, so its model does any scaling itself.
void check_scaling(const CompileOptions& options, const std::vector<TensorSpec>& inputs) {
  if ((options.mean.empty() && options.std.empty()) || inputs.empty()) return;
  if (std::ranges::all_of(inputs, [](const TensorSpec& input) { return input.type == DataType::kUint8; }))
    log::note("a uint8 input takes an image's own pixels, so --mean and --std have no effect");
}

class InputObserver {
 public:
  void add(const Tensor& tensor) {
    const Extent extent = extent_of(tensor);
    all_ = {all_.finite.joined(extent.finite), all_.nans + extent.nans, all_.infinities + extent.infinities};
    if (extent.finite.peak() > 0) least_peak_ = std::min(least_peak_, extent.finite.peak());
  }

  std::unique_ptr<index::InputStatisticsT> statistics() const {
    auto result = std::make_unique<index::InputStatisticsT>();
    if (all_.finite.span() >= 0) {
      result->low = all_.finite.low;
      result->high = all_.finite.high;
    }
    result->least_peak = std::min(least_peak_, all_.finite.peak());
    result->has_nans = all_.nans > 0;
    result->has_infinities = all_.infinities > 0;
    return result;
  }

 private:
  Extent all_;
  double least_peak_ = HUGE_VAL;
};

}  // namespace

void describe_model(const Request& request, uint64_t source_hash, index::IndexT& index, const Graph* graph) {
  const CompileOptions& options = request.options;
  index.generator = "Hexane " HEXANE_VERSION;
  const Path& model = request.model.path;
  index.source_name = (model.has_filename() ? model : model.parent_path()).filename().string();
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
  for (const Graph& graph : methods)
    add_method(graph.name, graph.specs(graph.inputs), graph.specs(graph.outputs), index);
  describe_model(request, source_hash, index, &methods.front());
  add_option("soc", join(request.socs, ",", &Soc::name), index);
  add_option("engine", join(request.engines, ",", &EngineCompiler::name), index);
}

void add_option(std::string name, std::string value, index::IndexT& index) {
  if (value.empty()) return;
  index::OptionT& option = append(index.options);
  option.name = std::move(name);
  option.value = std::move(value);
}

void record_input_statistics(const CalibrationData& data, index::IndexT& index) {
  std::map<std::string, InputObserver> observers;  // by name, since the methods differ only in their shapes
  data.for_each_input(index, [&](const std::string& name, const Tensor& tensor) { observers[name].add(tensor); });
  for (const auto& method : index.methods) {
    for (const auto& input : method->inputs) {
      if (observers.contains(input->name)) input->statistics = observers.at(input->name).statistics();
    }
  }
}

}  // namespace hexane
