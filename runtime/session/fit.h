// Whether a package can run on a chip, and which of its targets suits it best. Nothing here touches a DSP.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "runtime/package/package.h"
#include "runtime/soc/soc.h"

namespace hexane {

// "SA8295 (v68)"
std::string chip_name(const std::string& soc, int arch);

struct Fit {
  const index::TargetT* target;  // null if none can run
  std::string remark;            // why none can, or what is lost by running this one; empty for an exact fit
  std::string passed_over = {};  // a better one, and why it could not be used
};

Fit best_fit(const index::IndexT& index, const Soc& soc, const std::set<const index::TargetT*>& excluded = {});

// The best for which `check` throws no Error. Fails if there is none.
Fit usable_fit(const index::IndexT& index, const Soc& soc, const std::function<void(const index::TargetT&)>& check);

}  // namespace hexane
