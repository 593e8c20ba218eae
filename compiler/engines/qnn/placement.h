// Decides which nodes of a method QNN runs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/engines/engine.h"
#include "compiler/engines/qnn/plugin/backend.h"

namespace hexane::qnn {

struct Placement {
  Graph graph;                                  // quantised, but for the nodes on the CPU
  std::vector<std::vector<Node>> lowered = {};  // for each node, the nodes that do its work
  std::map<size_t, std::string> cpu_reasons = {};
  std::vector<Partition> partitions = {};
  std::vector<OnnxBytes> models = {};             // one for each partition on the NPU
  std::vector<ContextGraph> graphs = {};          // those models compiled, each by itself
  std::map<ValueId, Interval> input_limits = {};  // beyond which FP16 would overflow
  bool uses_fp16 = false;                         // for a node that QNN runs without its encodings
};

// Moves nodes to the CPU until QNN takes every remaining partition whole, and computes it correctly on its emulator.
Placement place(size_t method, const Job& job, const Soc& soc, const Backend& backend);

}  // namespace hexane::qnn
