// The state of a stream: the inputs that each run takes from the outputs of the one before. An engine keeps those that
// it can where it computes, and the others are held here.
#pragma once

#include "runtime/session/run_values.h"

namespace hexane {

// A partition, and what runs it.
using Loaded = std::pair<const index::PartitionT*, std::unique_ptr<Executable>>;

class StreamState {
 public:
  // It starts as zeros.
  explicit StreamState(const index::MethodT& method);

  void reset();
  // These two fail unless there is such a state, and the buffer has its size.
  void read(std::string_view name, std::span<uint8_t> tensor);
  void write(std::string_view name, Bytes tensor);

  // Before and after a run of these partitions. One that fails in between leaves the state as it was.
  void start(std::span<const Loaded> partitions, RunValues& values);
  void advance(const index::MethodT& method, std::span<const Loaded> partitions, RunValues& values);

 private:
  struct Keeper {
    Executable* executable;
    uint32_t input;
  };
  struct Entry {
    TensorSpec spec;
    Tensor held;  // out of date while there is a keeper
    std::optional<Keeper> keeper = {};

    void fetch();
  };

  Entry& find(std::string_view name, size_t bytes);
  static std::optional<Keeper> keeper_among(std::span<const Loaded> partitions, const Entry& entry);

  std::vector<Entry> entries_;
};

}  // namespace hexane
