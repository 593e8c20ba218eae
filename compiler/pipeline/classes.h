// How many classes a model tells apart, and whether its labels fit that.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/options.h"
#include "runtime/package/camera.h"

namespace hexane {

// Whether an output is a score for each class: [classes], [batch, classes] or [1, classes, 1, ...].
bool is_class_vector(const TensorSpec& output);

// A YOLO's output, which is known by having a row for each anchor of the image. A row has a box, then in YOLOv5 and its
// kin a score for any object, and then the classes' scores.
struct YoloLayout {
  bool anchors_last;
  int64_t fields;
  int64_t classes;
};
std::optional<YoloLayout> yolo_layout(const Shape& output, const ImageLayout& image);

// Whether these are the shapes of a YOLO's output after it has picked its boxes, and of a DETR's two outputs.
bool holds_picked_boxes(const Shape& output, bool is_bounded);
bool holds_queries(const Shape& logits, const Shape& boxes);

// Of such an output.
inline int64_t class_count(const Shape& shape) { return shape[shape.size() > 1 ? 1 : 0]; }

// The reading of the labels that has a name for each class of some output. Fails if there is none. The graph, if there
// is one, shows how many classes an output of indices chooses among.
std::vector<std::string> labels_for_outputs(const Labels& labels, std::span<const TensorSpec> outputs,
                                            const Graph* graph);

}  // namespace hexane
