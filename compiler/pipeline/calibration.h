#pragma once

#include "app/files/samples.h"
#include "compiler/interpreter/observe.h"
#include "compiler/pipeline/options.h"

namespace hexane {

// The user's calibration files. One may hold many samples, and serve several methods.
class CalibrationSet : public Samples {
 public:
  // Fails for a file that fits no method.
  CalibrationSet(const CompileOptions& options, const index::PreprocessingT& preprocessing,
                 std::vector<SampleFiles> files, std::span<const Graph> methods);

  size_t size() const override { return places_.size(); }
  bool fits(size_t sample, size_t method) const override;
  std::vector<Tensor> inputs(size_t sample, size_t method) const override;
  std::string origin(size_t sample) const override;
  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    options_.progress(activity, done, total);
  }

 private:
  struct Place {
    size_t file;
    size_t position;
  };
  const Sample& open(size_t file) const;

  const CompileOptions& options_;
  const index::PreprocessingT& preprocessing_;
  std::vector<SampleFiles> files_;
  std::vector<std::vector<TensorSpec>> inputs_;  // of each method
  std::vector<std::vector<size_t>> counts_;      // of samples, in each file for each method
  std::vector<bool> is_sampled_;                 // whether any file fits the method
  std::vector<Place> places_;
  mutable std::optional<std::pair<size_t, Sample>> open_;
};

}  // namespace hexane
