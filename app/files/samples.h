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

// An image that a method's one input was made of.
struct Photograph {
  Image image;
  Fitting fitting;  // into the model's own input
  Tensor input;     // which is about this, even if the DSP makes it
};

// Images, arrays or raw bytes, each for the input of its name or its position.
class Sample {
 public:
  using Specs = std::span<const TensorSpec>;

  explicit Sample(const SampleFiles& files);

  bool is_image() const { return image() != nullptr; }

  // None unless the method has one input, and the sample is an image or a camera's frame.
  std::optional<Photograph> photograph(const index::IndexT& index, size_t method) const;

  // For a package's method: each image for an input that has a camera is made a frame.
  Sample with_frames(const index::MethodT& method, index::ImageFit fit) const;
  // The reverse, for calibration: each frame for such an input is made an image.
  Sample with_images(const index::MethodT& method) &&;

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
  // Whether the method has state, and the sample stacks several of its steps.
  bool is_sequence_for(const index::MethodT& method) const {
    return !method.states.empty() && count(specs_of(method.inputs)) > 1;
  }
  // Fails for the usual mistakes in giving a stream's steps or a camera's frames, which have better advice than a
  // mismatch.
  void check_form(const index::MethodT& method) const;
  // To follow a mismatch, where the method is or may be a stream's.
  std::string advice_for(const index::MethodT& method) const;

 private:
  struct Item {
    std::string input;  // the input's name; empty if the item's position chooses the input
    std::variant<Image, Tensor, MappedFile> content;
  };
  Sample(std::string name, std::vector<Item> items) : name_(std::move(name)), items_(std::move(items)) {}

  const Image* image() const;  // the first, or null
  const Item* item_for(Specs inputs, size_t position) const;
  void for_each_camera_item(const index::MethodT& method,
                            const std::function<void(size_t item, const index::CameraT&)>& visit) const;
  double resize_cost(const index::MethodT& method) const;

  std::string name_;
  std::vector<Item> items_;
};

// A language model's input, from a .npy of ids or a text file. Fails if it has no tokens.
std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context);

}  // namespace hexane
