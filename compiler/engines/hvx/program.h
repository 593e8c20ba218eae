// A piece of a method as kernels and storages. Nothing here depends on the chip; schedule.h takes it from there.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/engines/hvx/view.h"
#include "compiler/ir/graph.h"
#include "dsp/wire/program.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// A matrix for each digit, low first.
struct Storage {
  bool zipped = false;
  int64_t rows = 0;
  int64_t columns = 0;
  uint32_t lines = 0;
  uint32_t pitch = 0;  // in bytes
  int digits = 1;
  bool in_ddr = false;                        // because scalar loads read it, which are slow from VTCM
  std::optional<wire::Address> address = {};  // known at once only for a constant
  size_t kept_until = 0;                      // a step after which a value in it may yet be tapped

  // An input or a constant starts with no place at all: it is then put straight into each form that it is needed in.
  // A view of it has the element's row-major index for a column.
  std::optional<ValueId> unplaced = {};

  uint32_t digit_bytes() const { return lines * pitch; }
  uint32_t bytes() const { return digit_bytes() * digits; }
};

// Until it is scheduled, a command calls a storage by a buffer number past the real ones.
constexpr uint32_t kFirstStorage = wire::kBufferCount;

struct Step {
  size_t node;  // its position in the piece
  wire::Command command;
  // If there are any, the command reads this gathering of its input, a band at a time: one for each digit.
  std::vector<wire::Patches> patches = {};
};

// An input, in one of the forms that the host writes it in.
struct HostInput {
  ValueId value;
  View view;
  uint32_t index_limit = 0;  // if not 0, these are int32 indices into so many rows
};

struct Lowered {
  std::vector<Storage> storages;
  std::vector<Step> steps;
  std::vector<HostInput> inputs;
  std::map<ValueId, View> views;                // a value inside a table has none
  std::map<ValueId, wire::Address> filters_of;  // by the weights' value

  // As the package records it, given where the view's storage starts.
  index::ArrangementT arrangement(const View& view, wire::Address start) const;
};

}  // namespace hexane::hvx
