#pragma once

#include "runtime/session/session.h"

namespace hexane {

// A package as far as it has been built, in a temporary folder, so that it can be run before it replaces any file.
class Draft {
 public:
  explicit Draft(PackageWriter& package) { package.files().write(path()); }

  // The draft must outlive the session.
  Session open(size_t target, Device::Kind kind, const Soc& soc) const {
    return {Package(path()), configure_device(kind, soc, {}), target};
  }

 private:
  Path path() const { return folder_.path() / "draft.hxn"; }

  TemporaryFolder folder_;
};

}  // namespace hexane
