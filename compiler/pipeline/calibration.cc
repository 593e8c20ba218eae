#include "compiler/pipeline/calibration.h"

#include <list>

#include "compiler/formats/samples.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {

namespace {

std::vector<Path> calibration_files(const CompileOptions& options) {
  if (options.calibration.empty()) {
    fail(Code::kUsage, "quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files");
  }
  std::vector<Path> paths = within("--calib", [&] { return list_samples(options.calibration); });
  if (options.mean.empty() && options.std.empty() && Sample(paths.front()).is_image()) {
    log::note("without --mean and --std, images are only scaled to 0..1; most models were trained with both");
  }
  return paths;
}

}  // namespace

CalibrationSet::CalibrationSet(const CompileOptions& options, const index::PreprocessingT& preprocessing)
    : options_(options), preprocessing_(preprocessing), paths_(calibration_files(options)) {}

void CalibrationSet::measure(std::span<const Graph> methods, Calibrator::Pass pass, Statistics& statistics) const {
  const std::string_view activity = pass == Calibrator::Pass::kChannels ? "measuring channels" : "measuring ranges";
  std::list<Calibrator> calibrators;
  for (const Graph& graph : methods) calibrators.emplace_back(graph, pass);

  size_t samples = 0;
  for (size_t done = 0; done < paths_.size(); ++done) {
    options_.progress(activity, done, paths_.size());
    const Sample file(paths_[done]);
    size_t used = 0;
    for (const Calibrator& calibrator : calibrators) {
      const std::vector<TensorSpec> inputs = calibrator.inputs();
      for (size_t i = 0; i < file.stack_size(inputs); ++i) {
        const Sample sample = file.unstacked(inputs, i);
        if (sample.misfit(inputs)) break;
        const std::vector<Tensor> tensors = sample.tensors(inputs, preprocessing_);
        within(paths_[done].string(), [&] { calibrator.observe(tensors, samples + i, statistics); });
        used = std::max(used, i + 1);
      }
    }
    if (used == 0) fail("{}", *file.misfit(calibrators.front().inputs()));
    samples += used;
  }
  statistics.samples = samples;
  options_.progress(activity, paths_.size(), paths_.size());
}

}  // namespace hexane
