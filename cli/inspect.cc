// `inspect`, and `compile`, which ends by inspecting what it wrote.
#include <cmath>

#include "cli/commands.h"
#include "device/compatibility.h"
#include "runtime/base/error.h"
#include "runtime/engines/registry.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"

namespace hexane::cli {
namespace {

std::string input_summary(const index::PortT& input) {
  if (const auto& camera = input.camera) {
    return formatted(", {} frames of {}x{}, for the model's {}", lowercase(index::EnumNamePixelFormat(camera->format)),
                     camera->width, camera->height, to_string(camera->shape));
  }
  if (!input.statistics) return "";
  return formatted(", calibrated from {:.4g} to {:.4g}", input.statistics->low, input.statistics->high);
}

void print_nodes(const index::PlanT& plan) {
  std::vector<std::vector<std::string>> rows{{"Node", "Type", "Output", "Shape", "Widths", "Scale", "Zero"}};
  for_each_node(plan, [&](const index::NodeT& node, const index::PartitionT& partition) {
    const index::ValueT& value = *partition.values[node.outputs.at(0)];
    const bool is_quantised = !value.scales.empty();
    rows.push_back({node.name, node.type, value.name, to_string(value.shape), widths_of(partition, node),
                    is_quantised ? formatted("{:.4g}", value.scales[0]) : "",
                    is_quantised ? formatted("{}", value.zero_point) : "",
                    node.cpu_reason.empty() ? "" : "on the CPU: " + node.cpu_reason});
  });
  print_table("<<<<<>><", rows);
}

void print_package(const InspectArguments& arguments, const Package& package, const Json& report) {
  const index::IndexT& index = package.index();
  print("{}: {}, format {}, made by {} from {}", package.name(), format_bytes(package.size()), package.format_version(),
        index.generator, index.source_name);
  print("options: {}",
        join(index.options, ", ", [](const auto& option) { return formatted("{} {}", option->name, option->value); }));
  if (const auto& model = index.language_model) {
    print("language model: {}, in {} mode, with a cache of {} for {} tokens", model->family,
          lowercase(index::EnumNameMode(model->mode)),
          format_bytes(report["language_model"]["cache_bytes"].get<uint64_t>()), model->context);
    const auto setting = [](const auto& entry) { return formatted("{} {}", entry.key(), entry.value().dump()); };
    print("sampling: {}", join(report["language_model"]["sampling"].items(), ", ", setting));
  } else {
    print("images: mean {}, std {}", join(index.preprocessing->mean, ","), join(index.preprocessing->std, ","));
  }
  for (const auto& method : index.methods) {
    print("");
    print("method {}", method->name);
    for (const auto& input : method->inputs) print("  input   {}{}", to_string(spec_of(*input)), input_summary(*input));
    for (const auto& output : method->outputs) {
      const auto length = output->length_output;
      print("  output  {}{}", to_string(spec_of(*output)),
            length ? formatted(", padded along axis {} beyond {}", output->length_axis, method->outputs[*length]->name)
                   : "");
    }
    for (const auto& state : method->states)
      print("  state   {}, from the output {}{}", to_string(spec_of(*state->input)), state->output,
            input_summary(*state->input));
  }

  std::vector<std::vector<std::string>> rows{
      {"SoC", "Arch", "Engine", "VTCM", "Spill-fill", "Memory", "Nodes on the CPU", "MACs on the NPU", "Measured"}};
  for (const auto& target : index.targets) {
    const Json& entry = report["targets"][rows.size() - 1];
    const bool npu = engine_of(*target).uses_npu;
    rows.push_back(
        {target->soc.empty() ? "any" : target->soc, npu ? formatted("v{}", target->arch) : "-", target->engine,
         npu ? formatted("{} MB", target->vtcm_mb) : "-", npu ? format_bytes(target->spill_fill_bytes) : "-",
         format_bytes(entry["memory_bytes"]["total"].get<uint64_t>()), formatted("{}", entry["cpu_nodes"].size()),
         formatted("{:g}%", std::floor(entry["npu_share"].get<double>() * 1000) / 10),
         target->measured_sqnr ? formatted("{:.1f} dB", *target->measured_sqnr) : "-",
         engine_of(*target).details(*target).summary});
  }
  print("");
  print_table("<<<>>>>>><", rows);

  for (size_t i = 0; arguments.nodes && i < index.methods.size(); ++i) {
    print("");
    print("nodes of {}, in the first target", index.methods[i]->name);
    print_nodes(*index.targets.front()->plans[i]);
  }
}

void inspect_package(const InspectArguments& arguments, const Package& package, bool json) {
  Json report = package_json(package, json && arguments.nodes);
  std::optional<Fit> fit;
  if (!arguments.soc.empty()) {
    fit = best_fit(package.index(), SocTable(arguments.soc_file).find(arguments.soc));
    report["fit"] = {{"fits", fit->target != nullptr}, {"remark", fit->remark}};
    if (fit->target != nullptr) report["fit"].update({{"soc", fit->target->soc}, {"engine", fit->target->engine}});
  }
  json ? print_json(report) : print_package(arguments, package, report);
  if (fit && fit->target == nullptr) fail(Code::kDoesNotFit, "{}: {}", package.name(), fit->remark);
  if (!fit || json) return;
  print("");
  print("{} runs the {} target for {}{}{}", arguments.soc, fit->target->engine,
        fit->target->soc.empty() ? "any SoC" : fit->target->soc, fit->remark.empty() ? "" : ": ", fit->remark);
}

void print_foreign(const Path& file, const Foreign& foreign) {
  if (foreign.artefacts.empty()) return print("{}: it has nothing for the NPU", file.string());
  std::vector<std::vector<std::string>> rows{{"File", "Kind", "SoC", "Arch", "VTCM", "QAIRT", "Methods"}};
  for (const Artefact& artefact : foreign.artefacts) {
    const std::string model = artefact.soc_model ? formatted("QNN model {}", *artefact.soc_model) : "-";
    rows.push_back({artefact.member.empty() ? file.string() : artefact.member, artefact.kind,
                    artefact.soc.empty() ? model : artefact.soc, artefact.arch ? formatted("v{}", *artefact.arch) : "-",
                    artefact.vtcm_mb ? formatted("{} MB", *artefact.vtcm_mb) : "-",
                    artefact.sdk_version.empty() ? "-" : artefact.sdk_version, join(artefact.methods)});
  }
  print_table("<<<>><<", rows);
}

// Returns whether the file is another tool's.
bool inspect_foreign(const InspectArguments& arguments, bool json) {
  std::optional<Foreign> foreign = ModelFile{arguments.file}.read(survey);
  if (!foreign) return false;
  const SocTable table(arguments.soc_file);
  device::name_chips(*foreign, table);
  std::optional<device::Compatibility> compatibility;
  if (!arguments.soc.empty())
    compatibility = device::check_compatibility(*foreign, arguments.file.string(), table.find(arguments.soc));

  if (json) {
    Json result = foreign_json(arguments.file, *foreign);
    if (compatibility) {
      const bool fits = compatibility->faults.empty();
      result["fit"] = {{"fits", fits}, {"remark", join(fits ? compatibility->remarks : compatibility->faults, "\n")}};
    }
    print_json(result);
  } else {
    print_foreign(arguments.file, *foreign);
    if (!compatibility) return true;
    print("");
    std::ranges::for_each(compatibility->remarks, print_line);
    if (compatibility->faults.empty()) print("nothing in it is known not to fit {}", arguments.soc);
  }
  if (compatibility && !compatibility->faults.empty()) fail(Code::kDoesNotFit, "{}", join(compatibility->faults, ". "));
  return true;
}

}  // namespace

void inspect(const InspectArguments& arguments, bool json) {
  if (!inspect_foreign(arguments, json)) inspect_package(arguments, Package(arguments.file), json);
}

void compile(CompileArguments arguments, bool json) {
  arguments.progress = show_progress;
  inspect_package({}, compile_to_file(std::move(arguments)), json);
}

}  // namespace hexane::cli
