#pragma once

#include "runtime/engines/profile.h"

namespace hexane::cli {

// In Chrome's trace format. Fails if the profile has no spans.
void write_timeline(const Path& file, std::span<const Profile* const> profiles);

}  // namespace hexane::cli
