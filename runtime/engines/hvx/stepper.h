#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// Runs the steps of a language model's program, in memory that it keeps. Its arguments must outlive it.
class Stepper {
 public:
  Stepper(const index::PartitionT& partition, const Program& program)
      : partition_(partition), stored_(program), program_(program), results_(1) {}

  void run(const Executable::Step& step, Processor& processor, std::vector<float>& logits);

 private:
  // A value in the output buffer.
  struct Result {
    uint32_t value;
    uint32_t offset;
  };

  uint32_t rows_of(const index::ValueT& value) const;
  uint32_t reserve(uint32_t value);
  void add_probes();
  void read(const Result& result, Bytes output, std::vector<float>& numbers) const;

  const index::PartitionT& partition_;
  const Program& stored_;
  Program program_;  // as this step has it
  std::vector<wire::Command> probed_;
  std::vector<Result> results_;  // the logits first
};

}  // namespace hexane::hvx
