#include "compiler/pipeline/calibration.h"

#include <list>

#include "compiler/formats/samples.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {

Statistics calibrate(std::span<const Graph> methods, const CompileOptions& options,
                     const index::PreprocessingT& preprocessing) {
  if (options.calibration.empty()) {
    fail(Code::kUsage, "quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files");
  }
  const std::vector<Path> paths = within("--calib", [&] { return list_samples(options.calibration); });
  const std::list<Calibrator> calibrators(methods.begin(), methods.end());

  Statistics statistics;
  bool saw_image = false;
  for (size_t done = 0; done < paths.size(); ++done) {
    options.progress("calibrating", done, paths.size());
    const Sample file(paths[done]);
    saw_image |= file.is_image();
    bool used = false;
    for (const Calibrator& calibrator : calibrators) {
      const std::vector<TensorSpec> inputs = calibrator.inputs();
      for (size_t i = 0; i < file.stack_size(inputs); ++i) {
        const Sample sample = file.unstacked(inputs, i);
        if (sample.misfit(inputs)) break;
        const std::vector<Tensor> tensors = sample.tensors(inputs, preprocessing);
        within(paths[done].string(), [&] { calibrator.observe(tensors, statistics); });
        used = true;
      }
    }
    if (!used) fail("{}", *file.misfit(calibrators.front().inputs()));
  }
  options.progress("calibrating", paths.size(), paths.size());
  if (saw_image && options.mean.empty() && options.std.empty()) {
    log::note("without --mean and --std, images are only scaled to 0..1; most models were trained with both");
  }
  return statistics;
}

}  // namespace hexane
