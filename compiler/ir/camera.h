// What a CameraFrame node does, which it holds as attributes.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/package/camera.h"

namespace hexane {

// The node gives (level / 255 - mean) / std, for each channel's level from 0 to 255.
struct CameraFrame {
  index::CameraT camera;
  std::vector<float> mean;  // one value serves all channels
  std::vector<float> std;
};

Attributes attributes_of(const CameraFrame& frame);
CameraFrame camera_frame_of(const Graph& graph, const Node& node);

}  // namespace hexane
