#include "compiler/ir/camera.h"

namespace hexane {

Attributes attributes_of(const CameraFrame& frame) {
  const index::CameraT& camera = frame.camera;
  const auto sides = [](const index::Rectangle& part) {
    return Shape{part.left(), part.top(), part.width(), part.height()};
  };
  return {{"format", static_cast<int64_t>(camera.format)},
          {"colour_space", static_cast<int64_t>(camera.colour_space)},
          {"size", Shape{camera.width, camera.height}},
          {"source", sides(*camera.source)},
          {"target", sides(*camera.target)},
          {"mean", frame.mean},
          {"std", frame.std}};
}

CameraFrame camera_frame_of(const Graph& graph, const Node& node) {
  const Attributes& given = node.attributes;
  const auto rectangle = [&](std::string_view name) {
    const Shape sides = given.integers(name);
    return std::make_unique<index::Rectangle>(sides.at(0), sides.at(1), sides.at(2), sides.at(3));
  };
  CameraFrame frame{{}, given.reals("mean"), given.reals("std")};
  frame.camera.format = static_cast<index::PixelFormat>(given.integer("format", 0));
  frame.camera.colour_space = static_cast<index::ColourSpace>(given.integer("colour_space", 0));
  frame.camera.width = given.integers("size").at(0);
  frame.camera.height = given.integers("size").at(1);
  frame.camera.shape = graph.values[node.outputs[0]].shape;
  frame.camera.source = rectangle("source");
  frame.camera.target = rectangle("target");
  return frame;
}

}  // namespace hexane
