// The user's files, as the samples that the compiler and `compare` take.
#pragma once

#include "app/files/samples.h"
#include "compiler/interpreter/observe.h"
#include "compiler/options.h"

namespace hexane {

// What --calib names. The options must outlive it.
class CalibrationFiles : public CalibrationData {
 public:
  // Unless the paths are of text, this lists their samples, so that a mistake shows before any long work.
  CalibrationFiles(std::vector<Path> paths, bool is_text, const CompileOptions& options);

  std::unique_ptr<Samples> samples(const index::IndexT& index) const override;
  void for_each_input(const index::IndexT& index,
                      const std::function<void(const std::string&, const Tensor&)>& visit) const override;
  std::string text() const override;
  std::string identity() const override;

 private:
  std::vector<Path> paths_;
  std::vector<SampleFiles> files_;
  const CompileOptions& options_;
};

// One inference from each file, for one method of a package.
class MethodSamples : public Samples {
 public:
  MethodSamples(std::span<const SampleFiles> files, const index::IndexT& index, size_t method)
      : files_(files), index_(index), method_(method) {}

  size_t size() const override { return files_.size(); }
  bool fits(size_t, size_t) const override { return true; }
  std::vector<Tensor> inputs(size_t sample, size_t) const override {
    return Sample(files_[sample]).tensors(index_, method_);
  }
  std::string origin(size_t sample) const override { return files_[sample].name(); }
  void show_progress(std::string_view, size_t, size_t) const override {}

 private:
  std::span<const SampleFiles> files_;
  const index::IndexT& index_;
  size_t method_;
};

}  // namespace hexane
