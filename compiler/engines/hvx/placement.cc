#include "compiler/engines/hvx/placement.h"

#include "compiler/quant/analysis/flow.h"

namespace hexane::hvx {

Placement place(const Graph& graph, Constants& constants) {
  Placement result;
  result.cpu_reasons = unquantised_nodes(graph);
  for (;;) {
    std::vector<bool> on_npu(graph.nodes.size(), true);
    for (const auto& [position, reason] : result.cpu_reasons) on_npu[position] = false;
    result.pieces = partition(graph, on_npu);
    result.programs.clear();

    Constants attempt = constants;
    Refusals refusals;
    for (const Partition& piece : result.pieces) {
      result.programs.push_back(piece.on_npu ? lower(graph, piece, attempt, refusals) : Lowered{});
    }
    // Between nodes on the CPU, a piece that computes nothing would only round its values.
    const bool all_lowered = refusals.empty();
    for (size_t i = 0; i < result.pieces.size() && all_lowered && !result.cpu_reasons.empty(); ++i) {
      if (!result.pieces[i].on_npu || !result.programs[i].steps.empty()) continue;
      for (const size_t position : result.pieces[i].nodes)
        refusals[position] = "it only rearranges what the CPU reads or writes";
    }
    if (refusals.empty()) {
      constants = std::move(attempt);
      return result;
    }
    result.cpu_reasons.merge(refusals);
  }
}

}  // namespace hexane::hvx
