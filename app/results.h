// What a user is told of one inference's outputs, and the pictures that are made of them.
#pragma once

#include "app/files/samples.h"
#include "app/report.h"

namespace hexane {

// Its type and shape, and its top classes or its range.
Json summarise(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels);

struct Drawing {
  const index::IndexT& index;
  const index::MethodT& method;
  const index::PlanT& plan;
  const Photograph* photograph;   // null unless the method's one input was an image
  std::optional<bool> has_masks;  // none if that is to be found out
  std::optional<float> min_score;
  std::span<const std::string> stems;  // of the outputs' files; empty if nothing is saved
};

// Adds to the outputs' summaries what they show: a mask's classes, or a detector's boxes. Saves each as a picture, as
// it does an output that is one.
void add_findings(std::span<const Tensor> outputs, const Drawing& drawing, Json& summaries);

}  // namespace hexane
