#include "runtime/engines/registry.h"

namespace hexane {

// Each is defined in its folder's engine.cc.
// clang-format off
namespace hvx { extern const Engine kEngine; }
namespace qnn { extern const Engine kEngine; }
namespace cpu { extern const Engine kEngine; }
// clang-format on

namespace {

constexpr const Engine* kEngines[] = {&hvx::kEngine, &qnn::kEngine, &cpu::kEngine};

constexpr Engine kUnknown{
    .name = "unknown",
    .program = index::Program::NONE,
    .open = [](const Package&, Engine::Target, const Device&) -> std::unique_ptr<EngineInstance> {
      fail("the package uses an engine that this Hexane does not have; upgrade Hexane");
    },
    .footprint = [](Engine::Target, Engine::Partition) { return Footprint(); },
    .lack = [](Engine::Target, const Soc&) { return std::string("an engine that this Hexane lacks"); },
};

const Engine& engine_with(const auto& value, auto member) {
  const auto found = std::ranges::find(kEngines, value, member);
  return found != std::end(kEngines) ? **found : kUnknown;
}

}  // namespace

const Engine& engine_of(const index::TargetT& target) { return engine_with(target.engine, &Engine::name); }
const Engine& engine_of(const index::PartitionT& partition) {
  return engine_with(partition.program.type, &Engine::program);
}

}  // namespace hexane
