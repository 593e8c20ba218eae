#include "compiler/pipeline/cameras.h"

#include "compiler/ir/camera.h"
#include "compiler/quant/calibration/histogram.h"

namespace hexane {
namespace {

TensorSpec frame_spec(const index::PortT& input) {
  return {input.name + ".frame", DataType::kUint8, frame_tensor_shape(*input.camera)};
}

void for_each_camera(const index::IndexT& index, const auto& visit) {
  for (size_t method = 0; method < index.methods.size(); ++method) {
    for (const auto& input : index.methods[method]->inputs) {
      if (input->camera) visit(method, *input);
    }
  }
}

index::PortT& input_named(const std::string& name, const index::MethodT& method) {
  return **std::ranges::find(method.inputs, name, &index::PortT::name);
}

index::PortT& input_for(const CameraRequest& request, const index::MethodT& method) {
  std::vector<index::PortT*> found;
  for (const auto& input : method.inputs) {
    if (request.input.empty() ? image_layout(input->shape).has_value() : input->name == request.input)
      found.push_back(input.get());
  }
  if (found.size() == 1) return *found.front();
  const std::string inputs = join(specs_of(method.inputs), ", ", [](const auto& spec) { return to_string(spec); });
  if (!request.input.empty()) fail(Code::kUsage, "--camera names '{}', but the model takes {}", request.input, inputs);
  fail(Code::kUsage, "--camera needs {}, and the model takes {}",
       found.empty() ? "an input of 1 or 3 channels" : "the input's name, as in NAME=nv12:1920x1080", inputs);
}

void attach(const CameraRequest& request, index::ImageFit fit, index::PortT& input) {
  const TensorSpec spec = spec_of(input);
  const std::optional<ImageLayout> image = image_layout(spec.shape);
  if (!image || element_count(spec.shape) != image->channels * image->height * image->width ||
      (spec.type != DataType::kFloat32 && spec.type != DataType::kUint8)) {
    fail(Code::kUsage, "--camera needs one float32 or uint8 image of 1 or 3 channels, not {}", to_string(spec));
  }
  if (input.camera) fail(Code::kUsage, "--camera is given twice for '{}'", spec.name);
  const auto [source, target] = fitting(fit, request.width, request.height, image->width, image->height);
  input.camera = std::make_unique<index::CameraT>();
  index::CameraT& camera = *input.camera;
  camera.format = request.format;
  camera.width = request.width;
  camera.height = request.height;
  camera.colour_space = request.colour_space;
  camera.shape = spec.shape;
  camera.source = std::make_unique<index::Rectangle>(source);
  camera.target = std::make_unique<index::Rectangle>(target);
}

void add_camera_node(const index::PortT& port, const index::PreprocessingT& preprocessing, Graph& graph) {
  ValueId& input = *std::ranges::find(graph.inputs, port.name, [&](ValueId id) { return graph.values[id].name; });
  const bool takes_levels = graph.values[input].type == DataType::kUint8;
  const CameraFrame frame{*port.camera, takes_levels ? std::vector{0.0F} : preprocessing.mean,
                          takes_levels ? std::vector{1.0F / 255} : preprocessing.std};
  const TensorSpec spec = frame_spec(port);
  if (graph.names.unique(spec.name) != spec.name)
    fail("--camera would add the input '{}', but the model has a value of that name; rename that", spec.name);
  const ValueId image = std::exchange(input, graph.add_value({spec}));
  Node node{spec.name, Op::kCameraFrame, {input}, {image}, attributes_of(frame)};
  node.quantised = true;
  graph.nodes.insert(graph.nodes.begin(), std::move(node));

  // It has none if only the CPU reads it.
  if (takes_levels || graph.values[image].encoding) return;
  std::vector<float> ends;
  for (size_t c = 0; c < frame.mean.size(); ++c)
    ends.insert(ends.end(), {-frame.mean[c] / frame.std[c], (1 - frame.mean[c]) / frame.std[c]});
  graph.values[image].encoding = Histogram(ends).within().full_range(16);
}

}  // namespace

void attach_cameras(std::span<const CameraRequest> cameras, index::IndexT& index) {
  for (const auto& method : index.methods) {
    for (const CameraRequest& request : cameras) attach(request, index.preprocessing->fit, input_for(request, *method));
  }
}

void check_cameras(const index::IndexT& attached, const index::IndexT& calibrated) {
  for_each_camera(attached, [&](size_t method, const index::PortT& input) {
    const auto& seen = input_named(input.name, *calibrated.methods[method]).statistics;
    if (seen && spec_of(input).type != DataType::kUint8)
      check_takes_images(input.name, {seen->low, seen->high}, *attached.preprocessing, "leave out --camera");
  });
}

Quantised with_camera_nodes(const index::IndexT& attached, Quantised quantised) {
  for_each_camera(attached, [&](size_t method, const index::PortT& input) {
    add_camera_node(input, *attached.preprocessing, quantised.methods[method]);
    // Here it only keeps the two graphs' nodes in step, since it never runs on the CPU.
    std::vector<Node>& in_float = quantised.equalised[method].nodes;
    in_float.insert(in_float.begin(), quantised.methods[method].nodes.front());
  });
  return quantised;
}

void take_frames(const index::IndexT& attached, index::IndexT& index) {
  for_each_camera(attached, [&](size_t method, const index::PortT& input) {
    record_spec(frame_spec(input), input_named(input.name, *index.methods[method]) = input);
  });
}

}  // namespace hexane
