#include "cli/inspect.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"
#include "runtime/session/memory.h"
#include "runtime/session/session.h"
#include "runtime/text/sampler.h"

namespace hexane::cli {
namespace {

Json ports_json(const List<index::PortT>& ports) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs_of(ports)) list.push_back(spec_json(spec));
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

std::string calibration_summary(const index::PortT& input) {
  if (!input.statistics) return "";
  return formatted(", calibrated from {:.4g} to {:.4g}", input.statistics->low, input.statistics->high);
}

// Calls `visit` with each node of a plan, and its partition.
void for_each_node(const index::PlanT& plan, auto visit) {
  for (const auto& partition : plan.partitions) {
    for (const auto& node : partition->nodes) visit(*node, *partition);
  }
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

Json cpu_reasons_json(const index::TargetT& target) {
  Json reasons = Json::object();
  for (const auto& plan : target.plans) {
    for_each_node(*plan, [&](const index::NodeT& node, const index::PartitionT&) {
      if (!node.cpu_reason.empty()) reasons[node.name] = node.cpu_reason;
    });
  }
  return reasons;
}

// Of the method that has least.
double least_npu_share(const index::TargetT& target) {
  double least = 1;
  for (const auto& plan : target.plans) least = std::min(least, npu_share(*plan));
  return least;
}

Json qnn_json(const index::TargetT& target) {
  Json json = {{"soc_model", target.soc_model},
               {"qairt_version", target.qairt_version},
               {"needs_fp16", target.needs_fp16},
               {"shares_weights", target.shares_weights},
               {"graphs", Json::array()}};
  for (const auto& plan : target.plans) {
    for (const auto& partition : plan->partitions) {
      const auto* program = partition->program.AsQnnProgram();
      if (program == nullptr) continue;
      for (const std::string& name : program->graphs) json["graphs"].push_back(name);
      if (!program->step) continue;
      json["shards"] = program->graphs.size();
      if (plan != target.plans.back()) continue;
      for (const std::string& name : program->step->head->graphs) json["graphs"].push_back(name);
    }
  }
  return json;
}

std::string qnn_summary(const index::TargetT& target) {
  if (target.engine != "qnn") return "";
  const Json json = qnn_json(target);
  return formatted("QAIRT {}, {}{}{}{}", target.qairt_version.empty() ? "unknown" : target.qairt_version,
                   plural(json["graphs"].size(), "graph"),
                   json.contains("shards") ? ", " + plural(json["shards"].get<size_t>(), "shard") : "",
                   target.shares_weights ? ", shared weights" : "", target.needs_fp16 ? ", FP16" : "");
}

Json memory_json(const Memory& memory) {
  return {{"weights", memory.weights}, {"cache", memory.cache}, {"work", memory.work}, {"total", memory.total()}};
}

void print_nodes(const index::PlanT& plan) {
  std::vector<std::vector<std::string>> rows{{"Node", "Type", "Output", "Shape", "Widths", "Scale", "Zero"}};
  for_each_node(plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
    const index::ValueT& value = *partition.values[node.outputs.at(0)];
    rows.push_back({node.name, node.type, value.name, to_string(value.shape), widths_of(partition, node)});
    if (!value.scales.empty())
      rows.back().insert(rows.back().end(), {formatted("{:.4g}", value.scales[0]), formatted("{}", value.zero_point)});
    if (node.cpu_reason.empty()) return;
    rows.back().resize(rows.front().size());
    rows.back().push_back("on the CPU: " + node.cpu_reason);
  });
  print_table("<<<<<>><", rows);
}

void print_package(const InspectArguments& arguments, const Package& package) {
  const index::IndexT& index = package.index();
  print("{}: {}, format {}, made by {} from {}", arguments.file.string(), format_bytes(package.size()),
        package.format_version(), index.generator, index.source_name);
  print("options: {}",
        join(index.options, ", ", [](const auto& option) { return formatted("{} {}", option->name, option->value); }));
  if (const auto& model = index.language_model) {
    print("language model: {}, in {} mode, with a cache of {} for {} tokens", model->family,
          lowercase(index::EnumNameMode(model->mode)), format_bytes(memory_of(package, *index.targets[0]).cache),
          model->context);
    const auto setting = [](const auto& entry) { return formatted("{} {}", entry.key(), entry.value().dump()); };
    const Json sampling = sampling_json(index);
    print("sampling: {}", join(sampling.items(), ", ", setting));
  } else {
    print("images: mean {}, std {}", join(index.preprocessing->mean, ","), join(index.preprocessing->std, ","));
  }
  for (const auto& method : index.methods) {
    print("");
    print("method {}", method->name);
    for (const auto& input : method->inputs)
      print("  input   {}{}", to_string(spec_of(*input)), calibration_summary(*input));
    for (const TensorSpec& spec : specs_of(method->outputs)) print("  output  {}", to_string(spec));
  }

  std::vector<std::vector<std::string>> rows{
      {"SoC", "Arch", "Engine", "VTCM", "Spill-fill", "Memory", "Nodes on the CPU", "MACs on the NPU", "Measured"}};
  for (const auto& target : index.targets) {
    const bool npu = target->engine != "cpu";
    rows.push_back(
        {target->soc.empty() ? "any" : target->soc, npu ? formatted("v{}", target->arch) : "-", target->engine,
         npu ? formatted("{} MB", target->vtcm_mb) : "-", npu ? format_bytes(target->spill_fill_bytes) : "-",
         format_bytes(memory_of(package, *target).total()), formatted("{}", cpu_nodes(*target).size()),
         formatted("{:g}%", std::floor(least_npu_share(*target) * 1000) / 10),
         target->measured_sqnr ? formatted("{:.1f} dB", *target->measured_sqnr) : "-", qnn_summary(*target)});
  }
  print("");
  print_table("<<<>>>>>><", rows);

  for (size_t i = 0; arguments.nodes && i < index.methods.size(); ++i) {
    print("");
    print("nodes of {}, in the first target", index.methods[i]->name);
    print_nodes(*index.targets.front()->plans[i]);
  }
}

}  // namespace

Json package_json(const InspectArguments& arguments, const Package& package) {
  const index::IndexT& index = package.index();
  Json json = {{"file", arguments.file.string()},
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
  for (const auto& target : index.targets) {
    Json entry = {{"soc", target->soc},
                  {"arch", target->arch},
                  {"engine", target->engine},
                  {"vtcm_mb", target->vtcm_mb},
                  {"spill_fill_bytes", target->spill_fill_bytes},
                  {"memory_bytes", memory_json(memory_of(package, *target))},
                  {"cpu_nodes", cpu_nodes(*target)},
                  {"cpu_reasons", cpu_reasons_json(*target)},
                  {"npu_share", least_npu_share(*target)},
                  {"measured_sqnr", target->measured_sqnr ? Json(*target->measured_sqnr) : Json()},
                  {"notes", target->notes}};
    if (target->engine == "qnn") entry.update(qnn_json(*target));
    for (size_t i = 0; arguments.nodes && i < index.methods.size(); ++i)
      entry["nodes"][index.methods[i]->name] = nodes_json(*target->plans[i]);
    json["targets"].push_back(entry);
  }
  return json;
}

void inspect(const InspectArguments& arguments, bool json) {
  if (!inspect_foreign(arguments, json)) inspect_open(arguments, Package(arguments.file), json);
}

void inspect_open(const InspectArguments& arguments, const Package& package, bool json) {
  std::optional<Fit> fit;
  if (!arguments.soc.empty()) fit = best_fit(package.index(), SocTable(arguments.soc_file).find(arguments.soc));

  if (json) {
    Json result = package_json(arguments, package);
    if (fit) {
      result["fit"] = {{"fits", fit->target != nullptr}, {"remark", fit->remark}};
      if (fit->target != nullptr) result["fit"].update({{"soc", fit->target->soc}, {"engine", fit->target->engine}});
    }
    print_json(result);
  } else {
    print_package(arguments, package);
    if (fit && fit->target != nullptr) {
      print("");
      print("{} runs the {} target for {}{}{}", arguments.soc, fit->target->engine,
            fit->target->soc.empty() ? "any SoC" : fit->target->soc, fit->remark.empty() ? "" : ": ", fit->remark);
    }
  }
  if (fit && fit->target == nullptr) fail(Code::kDoesNotFit, "{}: {}", arguments.file.string(), fit->remark);
}

}  // namespace hexane::cli
