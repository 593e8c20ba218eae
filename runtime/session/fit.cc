#include "runtime/session/fit.h"

#include <algorithm>
#include <tuple>

#include "runtime/base/text.h"

namespace hexane {
namespace {

std::string chip(const std::string& name, int arch) { return formatted("{} (v{})", name, arch); }

std::string advice(const Soc& soc) {
  return soc.name.empty() ? "add it with --soc-file and recompile for it"
                          : formatted("recompile with --soc {}", soc.name);
}

std::string mismatch(const std::string& built_for, const Soc& soc) {
  return formatted("built for {}; this device is {}", built_for,
                   chip(soc.name.empty() ? "an unlisted SoC" : soc.name, soc.required_arch()));
}

bool can_run(const index::TargetT& target, const Soc& soc) {
  return target.engine == "cpu" || (target.engine == "hvx" && target.arch <= soc.required_arch());
}

// Larger is better: the engine that the package prefers, then a plan that has its VTCM, then the nearest chip.
auto merit(const index::IndexT& index, const index::TargetT& target, const Soc& soc) {
  const auto first_of_engine = std::ranges::find(index.targets, target.engine, &index::TargetT::engine);
  return std::tuple(index.targets.end() - first_of_engine, target.vtcm_mb <= soc.vtcm_mb(), target.soc == soc.name,
                    target.arch, target.vtcm_mb);
}

std::string remark(const index::TargetT& target, const Soc& soc) {
  if (target.engine == "cpu") return "";
  const std::string both = mismatch(chip(target.soc, target.arch), soc);
  if (target.vtcm_mb > soc.vtcm_mb()) {
    return formatted("{}, with {} MB of VTCM rather than {}; it runs, but for full speed {}", both, soc.vtcm_mb(),
                     target.vtcm_mb, advice(soc));
  }
  if (target.arch < soc.required_arch())
    return formatted("{}; the older architecture runs, but for full speed {}", both, advice(soc));
  return "";
}

}  // namespace

Fit best_fit(const index::IndexT& index, const Soc& soc) {
  const index::TargetT* best = nullptr;
  std::vector<std::string> others;
  for (const auto& target : index.targets) {
    if (!can_run(*target, soc)) {
      const std::string name = chip(target->soc, target->arch);
      if (std::ranges::count(others, name) == 0) others.push_back(name);
    } else if (best == nullptr || merit(index, *target, soc) > merit(index, *best, soc)) {
      best = target.get();
    }
  }
  if (best == nullptr) return {nullptr, formatted("{}; {}", mismatch(join(others, " and "), soc), advice(soc))};
  return {best, remark(*best, soc)};
}

}  // namespace hexane
