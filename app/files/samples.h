// What the files of one inference hold, and how that becomes a method's inputs.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "app/files/image.h"
#include "app/files/input_list.h"
#include "runtime/base/tensor.h"
#include "runtime/text/context.h"

namespace hexane {

// How an input holds images: [batch,] channels, height, width, or with the channels last.
struct ImageLayout {
  int64_t channels;
  int height;
  int width;
  bool channels_last;
};
std::optional<ImageLayout> image_layout(const Shape& shape);

// Images, arrays or raw bytes, each for the input of its name or its position.
class Sample {
 public:
  using Specs = std::span<const TensorSpec>;

  explicit Sample(const SampleFiles& files);

  bool is_image() const { return image() != nullptr; }

  // The first image, or null.
  const Image* image() const;

  // Why the sample does not fit these inputs. None if it fits.
  std::optional<std::string> mismatch(Specs inputs) const;

  // The named method, or else one that the sample fits: for an image, the nearest in size and aspect ratio.
  size_t choose_method(const Package& package, const std::string& name) const;

  // An array is taken as it is, but for its type and any leading dimensions of 1. An image is prepared as
  // `preprocessing` says, and fills the whole batch. Raw bytes are float32 or of the input's type.
  std::vector<Tensor> tensors(Specs inputs, const index::PreprocessingT& preprocessing) const;

  // The same, for a package's method. Fails if preprocessing an image cannot give the range that was calibrated.
  std::vector<Tensor> tensors(const index::IndexT& index, size_t method) const;

  // Whether the sample gives an image for the named input.
  bool has_image_for(Specs inputs, std::string_view name) const;

  // The arrays may stack several inferences along their first axis. These count the inferences, and take one out.
  size_t count(Specs inputs) const;
  Sample unstacked(Specs inputs, size_t position) const;

 private:
  struct Item {
    std::string input;  // the input's name; empty if the item's position chooses the input
    std::variant<Image, Tensor, MappedFile> content;
  };
  Sample(std::string name, std::vector<Item> items) : name_(std::move(name)), items_(std::move(items)) {}

  const Item* item_for(Specs inputs, size_t position) const;
  double resize_cost(Specs inputs) const;

  std::string name_;
  std::vector<Item> items_;
};

// A language model's input, from a .npy of ids or a text file. Fails if it has no tokens.
std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context);

}  // namespace hexane
