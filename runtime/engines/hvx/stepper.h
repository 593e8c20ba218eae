#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// One step of a language model's program. Its arguments must outlive it.
class Stepper {
 public:
  Stepper(const index::PartitionT& partition, Program program, const Executable::Step& step);

  Measurement run(Processor& processor);

  // Those that this step really needs.
  uint64_t macs(const index::NodeT& node) const;

  std::vector<float> logits() && { return std::move(logits_); }

 private:
  // A value in the output buffer.
  struct Result {
    uint32_t value;
    uint32_t offset;
  };

  uint32_t rows_of(const index::ValueT& value) const;
  uint32_t reserve(uint32_t value);
  void add_probes();
  std::vector<float> read(const Result& result, Bytes output) const;

  const index::PartitionT& partition_;
  Program program_;
  const Executable::Step& step_;
  std::vector<wire::Command> probed_;
  std::vector<Result> results_;  // the logits first
  std::vector<float> logits_;
};

}  // namespace hexane::hvx
