#pragma once

#include "runtime/base/output.h"
#include "runtime/engines/engine.h"

namespace hexane::cli {

constexpr FileKind kTimelineFile{"a timeline of Hexane's", R"({"displayTimeUnit":)"};

// In Chrome's trace format. Fails if the profile has no spans.
void write_timeline(const Path& file, const Engine& engine, std::span<const Profile* const> profiles);

}  // namespace hexane::cli
