#include "runtime/c_description.h"

#include "runtime/package/ranges.h"

namespace hexane {
namespace {

std::vector<const index::PortT*> pointers_to(const List<index::PortT>& ports) {
  return map_to_vector(ports, [](const auto& port) -> const index::PortT* { return port.get(); });
}

hexane_rectangle rectangle_of(const index::Rectangle& part) {
  return {part.left(), part.top(), part.width(), part.height()};
}

}  // namespace

Description::Description(const Session& session) {
  const index::IndexT& index = session.package().index();
  for (const auto& method : index.methods) {
    const index::PlanT* plan = session.target().plans[methods_.size()].get();
    method_pointers_.push_back(&methods_.emplace_back(
        hexane_method_info{method->name.c_str(), method->inputs.size(), describe(pointers_to(method->inputs), plan),
                           method->outputs.size(), describe(pointers_to(method->outputs), plan)}));
  }
  for (const std::string& label : index.labels) labels_.push_back(label.c_str());
  const std::vector states = map_to_vector(index.methods.front()->states,
                                           [](const auto& state) -> const index::PortT* { return state->input.get(); });
  const index::PreprocessingT& preprocessing = *index.preprocessing;
  info = {.device = name_of(session.device().kind),
          .engine = session.target().engine.c_str(),
          .soc = session.target().soc.c_str(),
          .arch = session.target().arch,
          .method_count = method_pointers_.size(),
          .methods = method_pointers_.data(),
          .channel_count = preprocessing.mean.size(),
          .mean = preprocessing.mean.data(),
          .std = preprocessing.std.data(),
          .label_count = labels_.size(),
          .labels = labels_.data(),
          .context_tokens = index.language_model ? index.language_model->context : 0,
          .state_count = states.size(),
          .states = describe(states, nullptr)};
}

const hexane_tensor_info* const* Description::describe(const std::vector<const index::PortT*>& ports,
                                                       const index::PlanT* plan) {
  std::vector<const hexane_tensor_info*>& pointers = tensor_pointers_.emplace_back();
  for (const index::PortT* port : ports) {
    const index::ValueT* encoding = plan != nullptr ? encoding_of(*plan, *port) : nullptr;
    const index::CameraT* camera = port->camera.get();
    if (camera != nullptr) {
      cameras_.push_back({static_cast<hexane_pixel_format>(camera->format), camera->width, camera->height,
                          rectangle_of(*camera->source), rectangle_of(*camera->target)});
    }
    pointers.push_back(&tensors_.emplace_back(
        hexane_tensor_info{.name = port->name.c_str(),
                           .type = static_cast<hexane_type>(port->type),
                           .rank = port->shape.size(),
                           .shape = port->shape.data(),
                           .bytes = spec_of(*port).bytes(),
                           .quantised_bits = encoding != nullptr ? encoding->bits : 0,
                           .scale = encoding != nullptr ? encoding->scales[0] : 0,
                           .zero_point = encoding != nullptr ? encoding->zero_point : 0,
                           .camera = camera != nullptr ? &cameras_.back() : nullptr,
                           .length_output = port->length_output ? static_cast<int32_t>(*port->length_output) : -1,
                           .length_axis = port->length_axis}));
  }
  return pointers.data();
}

}  // namespace hexane
