// Detection: recognising outputs that hold boxes, and drawing those on the photograph.
#pragma once

#include <array>
#include <optional>

#include "app/files/samples.h"

namespace hexane {

struct Detection {
  int64_t index;  // of its class
  std::string label;
  float score;
  std::array<float, 4> box;  // left, top, right and bottom, in the photograph's pixels
};

// What a YOLO, DETR or torchvision detector found in the batch's first image, best first. None if the outputs are not
// a detector's. Without `min_score`, each kind has its usual one.
std::optional<std::vector<Detection>> find_detections(std::span<const Tensor> outputs, bool are_bounded,
                                                      const Photograph& photograph,
                                                      const std::vector<std::string>& labels,
                                                      std::optional<float> min_score);

Image with_boxes(Image photograph, std::span<const Detection> detections);

}  // namespace hexane
