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

  // The first, if there is any.
  const Image* image() const;

  // Why it cannot be these inputs, if it cannot.
  std::optional<std::string> misfit(Specs inputs) const;

  // The method of that name, if a name is given. Else the one that it fits; for an image, the nearest in size and
  // proportions.
  size_t choose_method(const Package& package, const std::string& name) const;

  // An array is taken as it is, but for its type and any leading dimensions of 1. An image is prepared as
  // `preprocessing` says, and fills the whole batch. Raw bytes are float32 or of the input's type.
  std::vector<Tensor> tensors(Specs inputs, const index::PreprocessingT& preprocessing) const;

  // The same, for a package's method. Fails for an image if the package was calibrated on arrays that it cannot make of
  // one.
  std::vector<Tensor> tensors(const index::IndexT& index, size_t method) const;

  // Whether it gives an image for the input of this name.
  bool has_image_for(Specs inputs, std::string_view name) const;

  // How many whole sets of these inputs it holds: its arrays may be several, stacked along the first axis.
  size_t count(Specs inputs) const;
  Sample unstacked(Specs inputs, size_t position) const;

 private:
  struct Item {
    std::string input;  // empty if its position says which
    std::variant<Image, Tensor, MappedFile> content;
  };
  Sample(std::string name, std::vector<Item> items) : name_(std::move(name)), items_(std::move(items)) {}

  const Item* item_for(Specs inputs, size_t position) const;
  double distance(Specs inputs) const;

  std::string name_;
  std::vector<Item> items_;
};

// A language model's input, from a .npy of ids or a text file. Fails if it has no tokens.
std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context);

}  // namespace hexane
