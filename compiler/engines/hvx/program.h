// A partition as kernel calls and storages. Nothing here depends on the chip; schedule.h plans for one.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/engines/hvx/view.h"
#include "compiler/ir/graph.h"
#include "dsp/wire/program.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// The memory of a tensor: a matrix of bytes for each byte plane, low first.
struct Storage {
  bool zipped = false;
  int64_t rows = 0;
  int64_t columns = 0;
  uint32_t lines = 0;
  uint32_t pitch = 0;  // in bytes
  int byte_planes = 1;
  bool in_ddr = false;                        // because scalar loads read it, which are slow from VTCM
  std::optional<wire::Address> address = {};  // known at once only for a constant
  size_t kept_until = 0;                      // the last call after which an observer may read it

  // An input or a constant starts with no memory, and is then written straight into each layout that is needed. In a
  // view of it, the column is the element's row-major index.
  std::optional<ValueId> unplaced = {};

  uint32_t byte_plane_size() const { return lines * pitch; }
  uint32_t bytes() const { return byte_plane_size() * byte_planes; }
};

Storage storage_for(const MatrixLayout& layout, int byte_planes);

// Until it is scheduled, a command names a storage by a buffer number past the real ones.
constexpr uint32_t kFirstStorage = wire::kBufferCount;

struct KernelCall {
  size_t node;  // the node's position in the partition
  wire::Command command;
  // If there are any, the command reads their output, a band of pixels at a time. Each byte plane has one.
  std::vector<wire::Im2col> im2cols = {};
};

// An input, in one of the layouts that the host writes it in.
struct HostInput {
  ValueId value;
  View view;
  uint32_t index_limit = 0;  // if not 0, these are int32 indices into so many rows
};

// An input that the DSP reads where the app has it.
struct HostFrame {
  ValueId value;
  wire::FrameShape shape;
};

struct Lowered {
  std::vector<Storage> storages;
  std::vector<KernelCall> calls;
  std::vector<HostInput> inputs;
  std::vector<HostFrame> frames;
  uint32_t state_bytes = 0;                     // of wire::kOldState, and of wire::kNewState
  std::map<ValueId, View> views;                // a value inside a LUT has none
  std::map<ValueId, wire::Address> filters_of;  // by the weights' value

  // A view as the package records it, given where its storage starts.
  index::ArrangementT arrangement(const View& view, wire::Address start) const;
};

}  // namespace hexane::hvx
