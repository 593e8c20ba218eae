// From a quantised graph to kernels and layouts. Nothing here depends on the chip; schedule.h takes it from there.
#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "compiler/engines/hvx/constants.h"
#include "compiler/graph/graph.h"
#include "dsp/wire/commands.h"

namespace hexane::hvx {

using StorageId = size_t;

// The planes of one tensor. Reshapes of a value share its storage.
struct Storage {
  wire::Layout layout;
  std::optional<wire::Address> address = {};  // known at once only for a constant
};

// A kernel, still without the addresses of its activations.
struct Step {
  size_t node;
  std::variant<wire::Gemm, wire::Gemv, wire::Add, wire::Pool, wire::GlobalPool, wire::Relayout> kernel;
  std::vector<StorageId> inputs;
  StorageId output;
  // The kernel reads this gathering of its input, a band at a time.
  std::optional<wire::Patches> patches = {};
};

struct Lowered {
  std::vector<Storage> storages;
  std::vector<Step> steps;
  std::map<ValueId, StorageId> storage_of;
  std::map<ValueId, wire::Address> filters_of;  // by the weights' value
};

// Why there is no kernel for the node, if there is none.
std::optional<std::string> refusal(const Graph& graph, const Node& node);

Lowered lower(const Graph& graph, Constants& constants);

}  // namespace hexane::hvx
