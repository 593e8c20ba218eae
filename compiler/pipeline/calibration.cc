#include "compiler/pipeline/calibration.h"

#include <list>
#include <set>

#include "compiler/formats/samples.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {

CalibrationSet::CalibrationSet(const CompileOptions& options, const index::PreprocessingT& preprocessing,
                               std::vector<Path> paths)
    : options_(options), preprocessing_(preprocessing), paths_(std::move(paths)) {
  if (paths_.empty())
    fail(Code::kUsage, "quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files");
  if (options.mean.empty() && options.std.empty() && Sample(paths_.front()).is_image()) {
    log::note("without --mean and --std, images are only scaled to 0..1; most models were trained with both");
  }
}

void CalibrationSet::measure(std::span<const Graph> methods, Calibrator::Pass pass, Statistics& statistics) const {
  const std::string_view activity = pass == Calibrator::Pass::kChannels ? "measuring channels" : "measuring ranges";
  std::list<Calibrator> calibrators;
  for (const Graph& graph : methods) calibrators.emplace_back(graph, pass);

  size_t samples = 0;
  std::set<const Calibrator*> served;
  for (size_t done = 0; done < paths_.size(); ++done) {
    options_.progress(activity, done, paths_.size());
    const Sample file(paths_[done]);
    size_t used = 0;
    for (const Calibrator& calibrator : calibrators) {
      const std::vector<TensorSpec> inputs = calibrator.inputs();
      const size_t count = file.count(inputs);
      for (size_t i = 0; i < count; ++i) {
        const std::vector<Tensor> tensors = file.unstacked(inputs, i).tensors(inputs, preprocessing_);
        within(paths_[done].string(), [&] { calibrator.observe(tensors, samples + i, statistics); });
      }
      if (count > 0) served.insert(&calibrator);
      used = std::max(used, count);
    }
    if (used == 0) fail("{}", *file.misfit(calibrators.front().inputs()));
    samples += used;
  }
  for (const Calibrator& calibrator : calibrators) {
    if (served.contains(&calibrator) || pass != Calibrator::Pass::kChannels) continue;
    log::note("no calibration sample fits {}, so that method borrows the others' ranges and may be less accurate",
              join(calibrator.inputs(), ", ", [](const TensorSpec& input) { return to_string(input); }));
  }
  statistics.samples = samples;
  options_.progress(activity, paths_.size(), paths_.size());
}

}  // namespace hexane
