// Inputs that take a camera's frames. The model is calibrated and measured without them, and they are added last.
#pragma once

#include "compiler/pipeline/request.h"
#include "compiler/quant/mixed_precision/candidates.h"

namespace hexane {

// Gives each of the requested inputs its camera, but leaves it the model's name and shape. The index must have its
// preprocessing. Fails for an input that is not one image.
void attach_cameras(std::span<const CameraRequest> cameras, index::IndexT& index);

// The rest take the index that has the cameras attached.

// Fails if the samples' statistics, which `calibrated` has, are unlike what the cameras would give.
void check_cameras(const index::IndexT& attached, const index::IndexT& calibrated);

// The methods, with a node before each input that has a camera.
Quantised with_camera_nodes(const index::IndexT& attached, Quantised quantised);

// Turns each of those inputs of `index` into that of its frames.
void take_frames(const index::IndexT& attached, index::IndexT& index);

}  // namespace hexane
