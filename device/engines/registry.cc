#include "device/engines/registry.h"

#include "device/engines/hvx/support.h"
#include "device/engines/qnn/support.h"

namespace hexane::device {

std::span<const EngineSupport* const> engine_supports() {
  static constexpr const EngineSupport* kAll[] = {&kHvxSupport, &kQnnSupport};
  return kAll;
}

const EngineSupport& support_for(const Engine& engine) {
  static constexpr EngineSupport kNone{};
  const auto found = std::ranges::find(engine_supports(), engine.name, &EngineSupport::engine);
  return found != engine_supports().end() ? **found : kNone;
}

}  // namespace hexane::device
