// The rules of index.fbs that FlatBuffers cannot state.
#pragma once

#include "runtime/package/package.h"

namespace hexane {

// Fails, saying that the package is damaged, unless the condition holds.
void require_whole(bool condition, std::string_view problem);

// Fails unless every number in the index that refers to a value, method or output is in range.
index::IndexT read_index(Bytes bytes);

// Whether the partition's kind of program runs all its nodes on the CPU.
inline bool on_cpu(const index::PartitionT& partition) { return partition.program.type == index::Program::CpuProgram; }

}  // namespace hexane
