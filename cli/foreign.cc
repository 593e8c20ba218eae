// `inspect`, for the files of other tools.
#include "cli/inspect.h"
#include "cli/json.h"
#include "device/verdict.h"
#include "runtime/base/error.h"

namespace hexane::cli {
namespace {

Json foreign_json(const Path& file, const Foreign& foreign) {
  Json json = {
      {"file", file.string()}, {"format", foreign.format}, {"methods", Json::array()}, {"targets", Json::array()}};
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  for (const Artefact& artefact : foreign.artefacts) {
    for (const std::string& name : artefact.methods) json["methods"].push_back({{"name", name}});
    json["targets"].push_back({{"member", text(artefact.member)},
                               {"kind", artefact.kind},
                               {"soc", text(artefact.soc)},
                               {"soc_model", or_null(artefact.soc_model)},
                               {"arch", or_null(artefact.arch)},
                               {"engine", text(artefact.engine)},
                               {"vtcm_mb", or_null(artefact.vtcm_mb)},
                               {"spill_fill_bytes", artefact.spill_fill_bytes},
                               {"binary_bytes", artefact.binary_bytes},
                               {"qairt_version", text(artefact.sdk_version)},
                               {"cpu_nodes", artefact.cpu_nodes}});
  }
  return json;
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

}  // namespace

bool inspect_foreign(const InspectArguments& arguments, bool json) {
  const MappedFile file(arguments.file);
  std::optional<Foreign> foreign = within(arguments.file.string(), [&] { return survey(file.bytes()); });
  if (!foreign) return false;
  const SocTable table(arguments.soc_file);
  device::name_chips(*foreign, table);
  std::optional<device::Verdict> verdict;
  if (!arguments.soc.empty()) verdict = device::judge(*foreign, arguments.file.string(), table.find(arguments.soc));

  if (json) {
    Json result = foreign_json(arguments.file, *foreign);
    if (verdict) {
      const bool fits = verdict->faults.empty();
      result["fit"] = {{"fits", fits}, {"remark", join(fits ? verdict->remarks : verdict->faults, "\n")}};
    }
    print_json(result);
  } else {
    print_foreign(arguments.file, *foreign);
    if (verdict) print("");
    if (verdict) std::ranges::for_each(verdict->remarks, print_line);
    if (verdict && verdict->faults.empty()) print("nothing in it is known not to fit {}", arguments.soc);
  }
  if (verdict && !verdict->faults.empty()) fail(Code::kDoesNotFit, "{}", join(verdict->faults, ". "));
  return true;
}

}  // namespace hexane::cli
