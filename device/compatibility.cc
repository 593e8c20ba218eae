#include "device/compatibility.h"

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
void check_skels(const std::string& family, const Artefacts& skels, const Soc& soc, Compatibility& result) {
  const int arch =
      family.starts_with("libhexane") ? architecture_for(soc.required_arch()).version : soc.required_arch();
  const bool is_chosen = family.find('*') != family.npos;
  const auto serves = [&](const Artefact* skel) { return is_chosen ? skel->arch == arch : skel->arch <= arch; };
  if (std::ranges::any_of(skels, serves)) return;
  std::string wanted = family;
  if (is_chosen) wanted.replace(family.find('*'), 1, formatted("{}", arch));
  result.faults.push_back(
      formatted("{}: built for {}; this device is {}; {}", join(skels, " and ", &Artefact::member),
                join(skels, " and ", [](const Artefact* skel) { return formatted("v{}", *skel->arch); }),
                chip_name(soc.name, soc.required_arch()),
                is_chosen ? formatted("ship {}", wanted) : formatted("build it for v{}", arch)));
}

// An app that ships a runtime must ship its stub and skel for the chip too. check_skels covers the skels that it has.
void check_libraries(const std::set<std::string>& libraries, const std::string& name, const Soc& soc,
                     Compatibility& result) {
  const auto has_any = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(libraries,
                               [&](const std::string& one) { return one.starts_with(start) && one.ends_with(end); });
  };
  const auto lacks = [&](std::string_view runtime, const std::string& part) {
    result.faults.push_back(formatted("{}: it has {}, but not {}, which {} needs; ship that too", name, runtime, part,
                                      chip_name(soc.name, soc.required_arch())));
  };
  if (libraries.contains("libQnnHtp.so")) {
    const std::string stem = formatted("libQnnHtpV{}", soc.required_arch());
    if (!has_any("libQnnHtpV", "Skel.so")) lacks("libQnnHtp.so", stem + "Skel.so");
    if (!libraries.contains(stem + "Stub.so")) lacks("libQnnHtp.so", stem + "Stub.so");
  }
  if (libraries.contains("libhexane.so") && !libraries.contains("libonnxruntime.so") &&
      !has_any("libhexane_v", "_skel.so"))
    lacks("libhexane.so", skel_name(soc.required_arch()));
}

// The architecture that a skel's name gives, as in libQnnHtpV73Skel.so.
std::optional<int> arch_in(const std::string& name) {
  for (const Architecture& architecture : architectures()) {
    if (lowercase(name).find(formatted("v{}", architecture.version)) != name.npos) return architecture.version;
  }
  return std::nullopt;
}

// A package needs one target that fits. Another tool loads whatever it is given, so all of its graphs must.
void check_model(const Artefacts& targets, const Soc& soc, Compatibility& result) {
  const std::string& name = targets.front()->member;
  index::IndexT index;
  for (const Artefact* artefact : targets) {
    if (!artefact->arch) {
      result.remarks.push_back(formatted("{}: it does not say which chip it is for, so it cannot be checked", name));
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
  (fit.target != nullptr ? result.remarks : result.faults).push_back(formatted("{}: {}", name, remark));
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

Compatibility check_compatibility(const Foreign& foreign, const std::string& name, const Soc& soc) {
  std::vector<Artefact> artefacts = foreign.artefacts;
  std::map<std::string, Artefacts> families;
  std::map<std::string, Artefacts> packages;
  Compatibility result;
  for (Artefact& artefact : artefacts) {
    if (artefact.member.empty()) artefact.member = name;
    if (artefact.kind == "skel") {
      const std::string own = Path(artefact.member).filename().string();
      const std::string family = with_arch(own, *artefact.arch, "*");
      if (family == own && arch_in(own)) {
        result.faults.push_back(
            formatted("{}: built for v{}, in spite of its name; ship the real one", artefact.member, *artefact.arch));
      }
      families[family].push_back(&artefact);
    } else if (artefact.kind == "hxn") {
      packages[artefact.member].push_back(&artefact);
    } else {
      check_model({&artefact}, soc, result);
    }
  }
  for (const auto& [member, targets] : packages) check_model(targets, soc, result);
  for (const auto& [family, skels] : families) check_skels(family, skels, soc, result);
  check_libraries(foreign.libraries, name, soc, result);
  if (artefacts.empty()) result.remarks.push_back(formatted("{}: nothing in it is for the NPU", name));
  return result;
}

}  // namespace hexane::device
