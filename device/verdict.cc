#include "device/verdict.h"

#include <map>

#include "runtime/base/error.h"
#include "runtime/session/fit.h"
#include "runtime/soc/architecture.h"

namespace hexane::device {
namespace {

using Artefacts = std::vector<const Artefact*>;

std::string with_arch(std::string name, int from, const std::string& to) {
  const size_t at = lowercase(name).rfind(formatted("v{}", from));
  return at == name.npos ? name : name.replace(at + 1, formatted("{}", from).size(), to);
}

// A runtime whose skels have their architectures in their names asks for the chip's own, and takes no older one.
void judge_skels(const std::string& family, const Artefacts& skels, const Soc& soc, Verdict& verdict) {
  const int arch =
      family.starts_with("libhexane") ? architecture_for(soc.required_arch()).version : soc.required_arch();
  const bool is_chosen = family.find('*') != family.npos;
  const auto serves = [&](const Artefact* skel) { return is_chosen ? skel->arch == arch : skel->arch <= arch; };
  if (std::ranges::any_of(skels, serves)) return;
  std::string wanted = family;
  if (is_chosen) wanted.replace(family.find('*'), 1, formatted("{}", arch));
  verdict.faults.push_back(
      formatted("{}: built for {}; this device is {}; {}", join(skels, " and ", &Artefact::member),
                join(skels, " and ", [](const Artefact* skel) { return formatted("v{}", *skel->arch); }),
                chip_name(soc.name, soc.required_arch()),
                is_chosen ? formatted("ship {}", wanted) : formatted("build it for v{}", arch)));
}

// A package needs one target that fits. Another tool loads whatever it is given, so all of its graphs must.
void judge_model(const Artefacts& targets, const Soc& soc, Verdict& verdict) {
  const std::string& name = targets.front()->member;
  index::IndexT index;
  for (const Artefact* artefact : targets) {
    if (!artefact->arch) {
      verdict.remarks.push_back(formatted("{}: it does not say which chip it is for, so it cannot be checked", name));
      return;
    }
    index::TargetT& target = append(index.targets);
    std::tie(target.soc, target.engine, target.arch) = std::tie(artefact->soc, artefact->engine, *artefact->arch);
    target.vtcm_mb = artefact->vtcm_mb.value_or(0);
  }
  const Fit fit = best_fit(index, soc);
  if (fit.remark.empty()) return;
  const bool is_ours = targets.front()->kind == "hxn";
  std::string remark = fit.remark;
  if (const size_t at = remark.rfind("with --soc"); at != remark.npos && !is_ours)
    remark.replace(at, std::string_view("with --soc").size(), "it for");
  (fit.target != nullptr ? verdict.remarks : verdict.faults).push_back(formatted("{}: {}", name, remark));
}

}  // namespace

void name_chips(Foreign& foreign, const SocTable& table) {
  for (Artefact& artefact : foreign.artefacts) {
    const auto row = std::ranges::find(table.rows(), artefact.soc_model, &Soc::soc_model);
    if (!artefact.soc_model || row == table.rows().end()) continue;
    artefact.soc = row->name;
    if (!artefact.arch) artefact.arch = row->arch;
  }
}

Verdict judge(const Foreign& foreign, const std::string& name, const Soc& soc) {
  std::vector<Artefact> artefacts = foreign.artefacts;
  std::map<std::string, Artefacts> families;
  std::map<std::string, Artefacts> packages;
  Verdict verdict;
  for (Artefact& artefact : artefacts) {
    if (artefact.member.empty()) artefact.member = name;
    if (artefact.kind == "skel") {
      families[with_arch(Path(artefact.member).filename().string(), *artefact.arch, "*")].push_back(&artefact);
    } else if (artefact.kind == "hxn") {
      packages[artefact.member].push_back(&artefact);
    } else {
      judge_model({&artefact}, soc, verdict);
    }
  }
  for (const auto& [member, targets] : packages) judge_model(targets, soc, verdict);
  for (const auto& [family, skels] : families) judge_skels(family, skels, soc, verdict);
  if (artefacts.empty()) verdict.remarks.push_back(formatted("{}: nothing in it is for the NPU", name));
  return verdict;
}

}  // namespace hexane::device
