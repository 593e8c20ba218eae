// Segmentation: recognising an output that gives each pixel a class, and painting it over the photograph.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "app/files/image.h"
#include "runtime/package/package.h"

namespace hexane {

// Classes with near numbers differ most.
std::array<uint8_t, 3> colour_of(int64_t index);

class Mask {
 public:
  // One inference, of a method that takes one image.
  struct Inference {
    const index::PlanT& plan;
    const std::vector<std::string>& labels;
    const Tensor& input;
    bool forced;  // every output of a suitable shape is a mask, whatever it looks like
  };

  // The mask of the batch's first image. None if the output is something else, such as a picture, depths or features.
  static std::optional<Mask> of(const std::string& name, const Tensor& output, const Inference& inference);

  struct Class {
    int64_t index;
    std::string label;
    double share;                                  // of the pixels
    std::optional<std::array<uint8_t, 3>> colour;  // the background has none
  };
  // The classes that appear in the mask, largest first.
  const std::vector<Class>& classes() const { return classes_; }

  // Blends the classes' colours into the photograph, and darkens any part that the crop hid from the model.
  Image painted_over(Image photograph, const Fitting& fitting) const;

 private:
  int64_t class_at(double x, double y) const;

  int width_ = 0;
  int height_ = 0;
  Shape input_;
  std::vector<float> scores_;  // for each pixel and class; empty if the model gave only indices
  std::vector<int64_t> indices_;
  std::vector<Class> classes_;
};

}  // namespace hexane
