// A run of nodes as one QNN graph: compiling it, and checking the binary on Qualcomm's emulator.
#pragma once

#include "compiler/engines/qnn/checks/probes.h"
#include "compiler/transforms/partition.h"

namespace hexane::qnn {

// What a piece's model calls one of its inputs. The plugin derives a graph's name from the names in it, and the graphs
// of a context must differ in name, so these have the method's shapes in them.
std::string input_name(const Graph& method, ValueId id);

// The values that a context graph knows by these names.
std::vector<ValueId> values_named(const std::vector<std::string>& names, const Graph& method,
                                  const std::vector<ValueId>& ids);

class PieceCompiler {
 public:
  // `forms` has, for each node of the bench's graph, those that do its work.
  PieceCompiler(const Bench& bench, const std::vector<std::vector<Node>>& forms) : bench_(bench), forms_(forms) {}

  Model model_of(const Partition& piece) const;

  // The node that QNN fails on, in a piece that it cannot compile.
  Reasons find_failure(const Partition& piece, const std::string& failure) const;

  // The same, in a piece that it refuses without naming a node.
  Reasons find_refusal(const Partition& piece, const std::string& refusal) const;

  // The node from which the binary's results are wrong, if they are.
  Reasons find_error(const Partition& piece, const ContextGraph& binary) const;

 private:
  // A position, and what is wrong there.
  using Fault = std::optional<std::pair<size_t, std::string>>;

  std::vector<Node> nodes_of(const Partition& piece) const;
  Fault error_of(const Partition& piece, const ContextGraph& binary) const;
  Reasons bisect(const Partition& piece, Fault fault, const std::function<Fault(const Partition&)>& fault_of) const;

  Bench bench_;
  const std::vector<std::vector<Node>>& forms_;
};

}  // namespace hexane::qnn
