// The files that users give as inputs and as calibration data.
#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "compiler/formats/image.h"
#include "runtime/base/tensor.h"
#include "runtime/package/package.h"

namespace hexane {

// A folder stands for the images and arrays in and below it, in order of name. Fails if it has none.
std::vector<Path> list_samples(const std::vector<Path>& paths);

// An image, a .npy for a model with one input, or a .npz keyed by input name.
class Sample {
 public:
  using Specs = std::span<const TensorSpec>;

  explicit Sample(const Path& path);

  bool is_image() const { return std::holds_alternative<Image>(content_); }

  // Why it cannot be these inputs, if it cannot.
  std::optional<std::string> misfit(Specs inputs) const;

  // An array is taken as it is, but for its type and any leading dimensions of 1. An image is prepared as
  // `preprocessing` says, and fills the whole batch.
  std::vector<Tensor> tensors(Specs inputs, const index::PreprocessingT& preprocessing) const;

  // How many whole sets of these inputs it holds: its arrays may be several, stacked along the first axis.
  size_t count(Specs inputs) const;
  Sample unstacked(Specs inputs, size_t position) const;

 private:
  using Arrays = std::map<std::string, Tensor>;
  Sample(Path path, Arrays arrays) : path_(std::move(path)), content_(std::move(arrays)) {}

  const Tensor* array_for(const TensorSpec& input, size_t input_count) const;

  Path path_;
  std::variant<Image, Arrays> content_;
};

}  // namespace hexane
