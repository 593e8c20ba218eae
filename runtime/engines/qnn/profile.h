// Attributes the cycles in QNN's profile to a graph's nodes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/engines/engine.h"

namespace hexane::qnn {

// QNN renames and splits ops, but keeps the start of each name. So it is given names that start with a node's position.
std::string node_tag(size_t position);
std::optional<size_t> tagged_node(std::string_view name);

// Adds the rows that the plugin wrote for one run to the entries of a partition's nodes. Returns the run's cycles.
std::optional<uint64_t> read_profile(std::string_view csv, std::span<Profile::Entry> entries);

}  // namespace hexane::qnn
