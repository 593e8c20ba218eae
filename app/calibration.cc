// The files that --calib names, as the samples or the text that the compiler calibrates on.
#include <set>

#include "app/compile.h"
#include "app/files/samples.h"
#include "compiler/import/text_file.h"
#include "compiler/interpreter/samples.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// The tensor, with each axis cropped or repeated to its size in `shape`.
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

// A file may hold many samples, and serve several methods. Only one file is in memory at a time.
class CalibrationSet : public Samples {
 public:
  CalibrationSet(const CompileOptions& options, const index::IndexT& index, const std::vector<SampleFiles>& files)
      : options_(options),
        preprocessing_(*index.preprocessing),
        first_method_(*index.methods.front()),
        files_(first_method_.states.empty() ? files : in_order_of_time(files)) {
    if (options.mean.empty() && options.std.empty() && open(0).is_image())
      log::note("without --mean and --std, images are only scaled to 0..1; most models were trained with both");

    for (const auto& method : index.methods) inputs_.push_back(specs_of(method->inputs));
    for (size_t file = 0; file < files_.size(); ++file) {
      options.progress("reading samples", file, files_.size());
      open(file).check_form(first_method_);
      std::vector<size_t>& counts = counts_.emplace_back();
      for (const std::vector<TensorSpec>& inputs : inputs_) {
        if (counts.emplace_back(open(file).count(inputs)) > 0) sampled_.insert(counts.size() - 1);
      }
      if (std::ranges::max(counts) == 0)
        fail("{}{}", *open(file).mismatch(inputs_.front()), open(file).advice_for(first_method_));
      for (size_t position = 0; position < std::ranges::max(counts); ++position) places_.emplace_back(file, position);
    }
    options.progress("reading samples", files_.size(), files_.size());
  }

  size_t size() const override { return places_.size(); }

  bool fits(size_t sample, size_t method) const override {
    const auto [file, position] = places_[sample];
    return position < counts_[file][method] || are_borrowed(method);
  }

  bool are_borrowed(size_t method) const override { return !sampled_.contains(method); }

  // A file that stacks several steps is a sequence of its own.
  bool follows(size_t sample) const override {
    const auto [file, position] = places_[sample];
    const auto is_one_step = [&](size_t number) { return std::ranges::max(counts_[number]) == 1; };
    return position > 0 ||
           (file > 0 && is_one_step(file) && is_one_step(file - 1) && share_folder(files_[file], files_[file - 1]));
  }

  std::vector<Tensor> inputs(size_t sample, size_t method) const override {
    const auto [file, position] = places_[sample];
    // A method that no file fits borrows from the one with most samples in this file, which has every position.
    const size_t fitted =
        are_borrowed(method) ? std::ranges::max_element(counts_[file]) - counts_[file].begin() : method;
    std::vector<Tensor> tensors =
        open(file).unstacked(inputs_[fitted], position).tensors(inputs_[fitted], preprocessing_);
    for (size_t i = 0; fitted != method && i < tensors.size(); ++i)
      tensors[i] = tiled(tensors[i], inputs_[method][i].shape);
    return tensors;
  }

  std::string origin(size_t sample) const override { return files_[places_[sample].first].name(); }

  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    options_.progress(activity, done, total);
  }

 private:
  const Sample& open(size_t file) const {
    if (!open_ || open_->first != file) {
      open_.reset();  // first, so that two are never in memory
      open_.emplace(file, Sample(files_[file]).with_images(first_method_));
    }
    return open_->second;
  }

  const CompileOptions& options_;
  const index::PreprocessingT& preprocessing_;
  const index::MethodT& first_method_;
  const std::vector<SampleFiles> files_;
  std::vector<std::vector<TensorSpec>> inputs_;    // of each method
  std::vector<std::vector<size_t>> counts_;        // of samples, in each file for each method
  std::set<size_t> sampled_;                       // the methods that some file fits
  std::vector<std::pair<size_t, size_t>> places_;  // each sample's file, and its position there
  mutable std::optional<std::pair<size_t, Sample>> open_;
};

class CalibrationFiles : public CalibrationData {
 public:
  CalibrationFiles(const CompileArguments& arguments, bool is_text) : arguments_(arguments) {
    if (!is_text) files_ = within("--calib", [&] { return list_calibration_samples(arguments.calibration_paths); });
  }

  std::unique_ptr<Samples> samples(const index::IndexT& index) const override {
    return std::make_unique<CalibrationSet>(arguments_, index, files_);
  }

  // The files' texts, joined. A folder stands for the .txt files in and below it.
  std::string text() const override {
    std::string text;
    for (const Path& path : arguments_.calibration_paths) {
      std::set<Path> files;
      if (!std::filesystem::is_directory(path)) {
        files.insert(path);
      } else {
        for (const Path& file : std::filesystem::recursive_directory_iterator(path)) {
          if (lowercase(file.extension().string()) == ".txt" && !file.filename().string().starts_with('.'))
            files.insert(file);
        }
        if (files.empty()) fail("{} holds no .txt file", path.string());
      }
      for (const Path& file : files) text += read_text(file);
    }
    return text;
  }

  std::string identity() const override {
    const auto of_file = [](const SampleFiles::File& file) {
      return formatted("{}:={}{}", file.input, hash(MappedFile(file.path).bytes()), file.path.extension().string());
    };
    return join(files_, "\n", [&](const SampleFiles& sample) { return join(sample.files, " ", of_file); });
  }

 private:
  const CompileArguments& arguments_;
  std::vector<SampleFiles> files_;
};

}  // namespace

std::unique_ptr<CalibrationData> open_calibration(const CompileArguments& arguments, bool is_text) {
  return std::make_unique<CalibrationFiles>(arguments, is_text);
}

}  // namespace hexane
