#include "compiler/pipeline/calibration.h"

#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// Each axis is cropped or repeated to its size in `shape`.
Tensor tiled(const Tensor& tensor, const Shape& shape) {
  const Shape& from = tensor.shape();
  if (from.size() != shape.size() || tensor.bytes().empty())
    fail("a sample of {} cannot stand for one of {}; give --calib samples of that shape too", to_string(from),
         to_string(shape));
  Tensor result(tensor.type(), shape);
  const size_t size = info(tensor.type()).size;
  for (int64_t element = 0, count = element_count(shape); element < count; ++element) {
    int64_t source = 0;
    int64_t rest = element;
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis], stride *= from[axis])
      source += rest % shape[axis] % from[axis] * stride;
    std::ranges::copy(tensor.bytes().subspan(source * size, size), &result.values<uint8_t>()[element * size]);
  }
  return result;
}

}  // namespace

CalibrationSet::CalibrationSet(const CompileOptions& options, const index::PreprocessingT& preprocessing,
                               std::vector<SampleFiles> files, std::span<const Graph> methods)
    : options_(options), preprocessing_(preprocessing), files_(std::move(files)) {
  if (files_.empty()) return;
  if (options.mean.empty() && options.std.empty() && open(0).is_image())
    log::note("without --mean and --std, images are only scaled to 0..1; most models were trained with both");

  for (const Graph& graph : methods) inputs_.push_back(graph.specs(graph.inputs));
  for (size_t file = 0; file < files_.size(); ++file) {
    options.progress("reading samples", file, files_.size());
    std::vector<size_t>& counts = counts_.emplace_back();
    for (const std::vector<TensorSpec>& inputs : inputs_) counts.push_back(open(file).count(inputs));
    if (std::ranges::max(counts) == 0) fail("{}", *open(file).misfit(inputs_.front()));
    for (size_t position = 0; position < std::ranges::max(counts); ++position) places_.push_back({file, position});
  }
  options.progress("reading samples", files_.size(), files_.size());

  for (size_t method = 0; method < methods.size(); ++method) {
    is_sampled_.push_back(std::ranges::any_of(counts_, [&](const auto& counts) { return counts[method] > 0; }));
    if (is_sampled_.back()) continue;
    log::note("no calibration sample fits {}, so that method's samples are the others', cropped or repeated",
              join(inputs_[method], ", ", [](const TensorSpec& input) { return to_string(input); }));
  }
}

bool CalibrationSet::fits(size_t sample, size_t method) const {
  return !is_sampled_[method] || places_[sample].position < counts_[places_[sample].file][method];
}

std::vector<Tensor> CalibrationSet::inputs(size_t sample, size_t method) const {
  const auto [file, position] = places_[sample];
  // The method of which the file has most samples has one at every position.
  const size_t fitted = is_sampled_[method] ? method : std::ranges::max_element(counts_[file]) - counts_[file].begin();
  std::vector<Tensor> tensors =
      open(file).unstacked(inputs_[fitted], position).tensors(inputs_[fitted], preprocessing_);
  for (size_t i = 0; fitted != method && i < tensors.size(); ++i)
    tensors[i] = tiled(tensors[i], inputs_[method][i].shape);
  return tensors;
}

std::string CalibrationSet::origin(size_t sample) const { return files_[places_[sample].file].name(); }

const Sample& CalibrationSet::open(size_t file) const {
  if (!open_ || open_->first != file) {
    open_.reset();  // first, so that two are never in memory
    open_.emplace(file, Sample(files_[file]));
  }
  return open_->second;
}

}  // namespace hexane
