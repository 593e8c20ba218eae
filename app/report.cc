#include "app/report.h"

#include <cmath>
#include <numeric>

#include "runtime/engines/registry.h"
#include "runtime/package/camera.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"
#include "runtime/text/sampler.h"

namespace hexane {
namespace {

Json camera_json(const index::CameraT& camera) {
  const auto sides = [](const index::Rectangle& part) {
    return Json{{"left", part.left()}, {"top", part.top()}, {"width", part.width()}, {"height", part.height()}};
  };
  Json json = {{"format", lowercase(index::EnumNamePixelFormat(camera.format))},
               {"width", camera.width},
               {"height", camera.height},
               {"model_shape", camera.shape},
               {"source", sides(*camera.source)},
               {"target", sides(*camera.target)}};
  if (has_chroma_plane(camera.format))
    json["colour_space"] = lowercase(index::EnumNameColourSpace(camera.colour_space));
  return json;
}

Json ports_json(const List<index::PortT>& ports) {
  Json list = Json::array();
  for (const auto& port : ports) {
    Json& entry = list.emplace_back(spec_json(spec_of(*port)));
    if (port->camera) entry["camera"] = camera_json(*port->camera);
    if (port->length_output)
      entry["length"] = {{"output", ports[*port->length_output]->name}, {"axis", port->length_axis}};
  }
  return list;
}

Json sampling_json(const index::IndexT& index) {
  const llm::Sampling sampling = llm::default_sampling(index);
  llm::check_sampling(sampling);
  const auto shortest = [](float value) { return Json::parse(formatted("{}", value)); };  // 0.8, not 0.800000011920929
  return {{"temperature", shortest(sampling.temperature)},
          {"top_k", sampling.top_k},
          {"top_p", shortest(sampling.top_p)},
          {"min_p", shortest(sampling.min_p)},
          {"repetition_penalty", shortest(sampling.repetition_penalty)},
          {"repetition_window", sampling.repetition_window},
          {"temperature_first", sampling.temperature_first}};
}

Json nodes_json(const index::PlanT& plan) {
  Json list = Json::array();
  for_each_node(plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
    const index::ValueT& value = *partition.values[node.outputs.at(0)];
    Json output = spec_json(spec_of(value));
    if (!value.scales.empty())
      output.update({{"scale", value.scales[0]}, {"zero_point", value.zero_point}, {"bits", value.bits}});
    const index::ValueT* weights = weights_of(partition, node);
    list.push_back({{"name", node.name},
                    {"type", node.type},
                    {"macs", node.macs},
                    {"output", output},
                    {"weight_bits", weights != nullptr ? Json(weights->bits) : Json()}});
  });
  return list;
}

Json target_json(const Package& package, const index::TargetT& target, bool with_nodes) {
  const Memory memory = memory_of(package, target);
  double least_npu_share = 1;
  Json cpu_reasons = Json::object();
  for (const auto& plan : target.plans) {
    least_npu_share = std::min(least_npu_share, npu_share(*plan));
    for_each_node(*plan, [&](const index::NodeT& node, const index::PartitionT&) {
      if (!node.cpu_reason.empty()) cpu_reasons[node.name] = node.cpu_reason;
    });
  }
  Json json = {
      {"soc", target.soc},
      {"arch", target.arch},
      {"engine", target.engine},
      {"vtcm_mb", target.vtcm_mb},
      {"spill_fill_bytes", target.spill_fill_bytes},
      {"memory_bytes",
       {{"weights", memory.weights}, {"cache", memory.cache}, {"work", memory.work}, {"total", memory.total()}}},
      {"cpu_nodes", cpu_nodes(target)},
      {"cpu_reasons", cpu_reasons},
      {"npu_share", least_npu_share},
      {"measured_sqnr", or_null(target.measured_sqnr)},
      {"notes", target.notes}};
  for (const auto& [key, field] : engine_of(target).details(target).fields)
    json[key] = std::visit([](const auto& value) { return Json(value); }, field);
  for (size_t i = 0; with_nodes && i < target.plans.size(); ++i)
    json["nodes"][package.index().methods[i]->name] = nodes_json(*target.plans[i]);
  return json;
}

}  // namespace

Json package_json(const Package& package, bool with_nodes) {
  const index::IndexT& index = package.index();
  Json json = {{"file", package.name()},
               {"format", package.format_version()},
               {"bytes", package.size()},
               {"generator", index.generator},
               {"source", {{"name", index.source_name}, {"hash", formatted("{:016x}", index.source_hash)}}},
               {"options", Json::object()},
               {"preprocessing",
                {{"mean", index.preprocessing->mean},
                 {"std", index.preprocessing->std},
                 {"fit", lowercase(index::EnumNameImageFit(index.preprocessing->fit))}}},
               {"labels", index.labels.size()}};
  for (const auto& option : index.options) json["options"][option->name] = option->value;
  if (const auto& model = index.language_model) {
    json["language_model"] = {{"family", model->family},
                              {"context", model->context},
                              {"mode", lowercase(index::EnumNameMode(model->mode))},
                              {"cache_bytes", memory_of(package, *index.targets[0]).cache},
                              {"sampling", sampling_json(index)}};
  }
  for (const auto& method : index.methods) {
    json["methods"].push_back(
        {{"name", method->name}, {"inputs", ports_json(method->inputs)}, {"outputs", ports_json(method->outputs)}});
  }
  for (const auto& state : index.methods.front()->states)
    json["states"].emplace_back(spec_json(spec_of(*state->input)))["output"] = state->output;
  for (const auto& target : index.targets) json["targets"].push_back(target_json(package, *target, with_nodes));
  return json;
}

Json foreign_json(const Path& file, const Foreign& foreign) {
  Json json = {
      {"file", file.string()}, {"format", foreign.format}, {"methods", Json::array()}, {"targets", Json::array()}};
  for (const Artefact& artefact : foreign.artefacts) {
    for (const std::string& name : artefact.methods) json["methods"].push_back({{"name", name}});
    json["targets"].push_back({{"member", text_or_null(artefact.member)},
                               {"kind", artefact.kind},
                               {"soc", text_or_null(artefact.soc)},
                               {"soc_model", or_null(artefact.soc_model)},
                               {"arch", or_null(artefact.arch)},
                               {"engine", text_or_null(artefact.engine)},
                               {"vtcm_mb", or_null(artefact.vtcm_mb)},
                               {"spill_fill_bytes", artefact.spill_fill_bytes},
                               {"binary_bytes", artefact.binary_bytes},
                               {"qairt_version", text_or_null(artefact.sdk_version)},
                               {"cpu_nodes", artefact.cpu_nodes}});
  }
  return json;
}

Json top_classes(std::span<const float> scores, const std::vector<std::string>& labels) {
  constexpr size_t kShown = 5;
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto score = [&](size_t i) { return std::isnan(scores[i]) ? -INFINITY : scores[i]; };
  std::ranges::stable_sort(order, std::greater(), score);

  Json best = Json::array();
  for (const size_t i : std::span(order).first(std::min(kShown, order.size())))
    best.push_back({{"index", i}, {"label", labels.size() == scores.size() ? labels[i] : ""}, {"score", scores[i]}});
  return best;
}

}  // namespace hexane
