#include "compiler/engines/qnn/placement.h"

#include <set>
#include <utility>

#include "compiler/engines/qnn/checks/checks.h"
#include "compiler/engines/qnn/fp16.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/union_find.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// In emulation_cost's units, for all the partitions of a method.
constexpr double kWholeRunsCost = 1e10;

// The positions, in order, of nodes that run on the NPU together or not at all.
using Group = std::vector<size_t>;

// The connected components of the members, over the values that link them.
std::vector<Group> connected_groups(const Graph& graph, const std::function<bool(const Node&)>& is_member,
                                    const std::function<bool(ValueId)>& links) {
  UnionFind sets(graph.nodes.size());  // a set's representative is its last member
  std::vector<size_t> members;
  std::map<ValueId, size_t> writers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    if (!is_member(graph.nodes[position])) continue;
    members.push_back(position);
    for (const ValueId id : graph.nodes[position].inputs) {
      if (writers.contains(id) && links(id)) sets.unite(writers[id], position);
    }
    for (const ValueId id : graph.nodes[position].outputs) writers[id] = position;
  }
  std::vector<Group> groups(graph.nodes.size());
  for (const size_t position : members) groups[sets.of(position)].push_back(position);
  std::erase_if(groups, [](const Group& group) { return group.empty(); });
  return groups;
}

// The groups of pointwise nodes that together are one function of one value.
std::vector<Group> find_pointwise_chains(const Graph& graph) {
  const Flow flow(graph);
  std::set<ValueId> cast;  // a Cast to float is not worth a trip to the NPU by itself
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kCast) cast.insert(node.outputs[0]);
  }
  return connected_groups(
      graph, [](const Node& node) { return node.quantised && node.is(Trait::kPointwise); },
      [&](ValueId id) { return flow.is_inside_chain(id) || (cast.contains(id) && flow.feeds_only_chain[id]); });
}

// Removes and returns the groups in which some node has a reason to run on the CPU, and gives their other nodes one.
std::vector<Group> extract_groups(std::vector<Group>& groups, Reasons& reasons, const Graph& graph) {
  std::vector<Group> extracted;
  for (Group& group : std::exchange(groups, {})) {
    const auto first = std::ranges::find_if(group, [&](size_t position) { return reasons.contains(position); });
    if (first == group.end()) {
      groups.push_back(std::move(group));
      continue;
    }
    for (const size_t position : group)
      reasons.emplace(position, formatted("it goes with {}", graph.nodes[*first].description()));
    extracted.push_back(std::move(group));
  }
  return extracted;
}

class Placer {
 public:
  Placer(size_t method, const Job& job, const Soc& soc, const Backend& backend)
      : job_(job),
        soc_(soc),
        source_((job.recipe.is_integer() ? job.equalised : job.methods)[method]),
        result_{job.recipe.is_integer() ? job.quantised[method] : source_},
        examples_(source_, result_.graph, job.samples, method),
        context_{result_.graph, result_.lowered, examples_, backend, architecture_for(soc.required_arch())} {
    if (!job.recipe.is_integer()) return;
    const auto is_kept_in_float = [](const Node& node) { return !node.quantised && node.stays_float(); };
    float_groups_ = connected_groups(result_.graph, is_kept_in_float, [](ValueId) { return true; });
    chains_ = find_pointwise_chains(result_.graph);
  }

  Placement run() && {
    result_.lowered.resize(result_.graph.nodes.size());
    for (const size_t position : on_npu()) lower(position, Variant::kFast);
    move_to_cpu(known_faults());
    move_to_cpu(unfit_for_fp16(examples_, on_npu([](const Node& node) { return !node.quantised; })));
    while (compile_partitions() || check_each_node() || move_to_cpu(check_binaries())) continue;

    if (!job_.recipe.is_integer()) result_.input_limits = fp16_input_limits(examples_, on_npu());
    return std::move(result_);
  }

 private:
  std::vector<size_t> on_npu(const std::function<bool(const Node&)>& test = {}) const {
    std::vector<size_t> positions;
    for (size_t position = 0; position < source_.nodes.size(); ++position) {
      if (!result_.cpu_reasons.contains(position) && (!test || test(result_.graph.nodes[position])))
        positions.push_back(position);
    }
    return positions;
  }

  void lower(size_t position, Variant variant) {
    Graph& graph = result_.graph;
    result_.lowered[position] =
        legalise(graph, graph.nodes[position], source_.nodes[position], context_.architecture, variant);
  }

  Reasons known_faults() const {
    const Graph& graph = result_.graph;
    Reasons reasons = job_.recipe.is_integer() ? unquantised_nodes(graph) : Reasons();
    for (const Group& group : float_groups_) {
      for (const size_t position : group) {
        reasons.erase(position);
        const Node& node = graph.nodes[position];
        const auto is_float = [&](ValueId id) { return graph.values[id].type == DataType::kFloat32; };
        if (soc_.fp16 != true) {
          reasons[position] = formatted("{} is not known to have FP16", soc_.name);
        } else if (!std::ranges::all_of(node.outputs, is_float) || node.op == Op::kCast) {
          reasons[position] = "FP16 could change its whole numbers";
        }
      }
    }
    reasons.merge(beyond_limits(graph));
    for (size_t position = 0; position < graph.nodes.size(); ++position) {
      if (std::ranges::any_of(result_.lowered[position],
                              [&](const Node& node) { return has_tiny_multiplier(graph, node); }))
        reasons.emplace(position, "its products are too small a part of its output's range for QNN");
    }
    return reasons;
  }

  // Returns whether any node moved. A group moves as a whole: a node that needs float needs it of the nodes before it
  // too, and a pointwise chain is not worth rounding in its middle.
  bool move_to_cpu(Reasons reasons) {
    for (const Group& group : extract_groups(float_groups_, reasons, source_)) {
      for (const size_t position : group)
        reasons[position] = formatted("{}; {}", result_.graph.nodes[position].float_reason, reasons[position]);
    }
    extract_groups(chains_, reasons, source_);
    const size_t before = result_.cpu_reasons.size();
    for (const auto& [position, reason] : reasons) {
      result_.cpu_reasons.emplace(position, reason);
      Node& node = result_.graph.nodes[position];
      std::string float_reason = std::move(node.float_reason);
      node = source_.nodes[position];
      node.float_reason = std::move(float_reason);
      result_.lowered[position] = {node};
    }
    return result_.cpu_reasons.size() > before;
  }

  // Partitions the graph afresh, and compiles it. Returns whether QNN's objections changed anything.
  bool compile_partitions() {
    std::vector<bool> sides(source_.nodes.size());
    for (const size_t position : on_npu()) sides[position] = true;
    result_.partitions = hexane::partition(result_.graph, sides);
    result_.models.clear();
    result_.graphs.clear();
    result_.uses_fp16 = false;
    Reasons reasons;
    for (const Partition& partition : result_.partitions) {
      try {
        if (partition.on_npu) reasons.merge(compile_partition(partition));
      } catch (const ModelError& error) {
        // Checks of single nodes find every node that fails by itself, and sooner.
        if (!check_each_node()) reasons.merge(find_failure(context_, partition, error.what()));
        move_to_cpu(reasons);
        return true;
      }
    }
    return move_to_cpu(reasons);
  }

  Reasons compile_partition(const Partition& partition) {
    Reasons reasons;
    for (const size_t position : partition.nodes) {
      const Node& node = source_.nodes[position];
      if (node.is(Trait::kArgExtreme) && std::ranges::count(partition.outputs, node.outputs[0]) > 0)
        reasons[position] = "a stored QNN graph cannot return its int64 indices; a Cast to int32 after it would do";
    }
    if (!reasons.empty()) return reasons;

    const OnnxBytes& model = result_.models.emplace_back(model_of(context_, partition));
    const Backend::Acceptance acceptance = context_.backend.examine(model, true);
    reasons = objections(partition, acceptance);
    if (reasons.empty())
      result_.graphs.push_back(acceptance.graph ? *acceptance.graph : context_.backend.compile({&model, 1}).front());
    return reasons;
  }

  Reasons objections(const Partition& partition, const Backend::Acceptance& acceptance) {
    const Graph& graph = result_.graph;
    Reasons reasons = acceptance.refused_nodes;
    for (const size_t position : partition.nodes) {
      for (const Node& node : result_.lowered[position]) {
        const std::string type = onnx_type(graph, node);
        if (acceptance.inlined.contains(type)) reasons.emplace(position, formatted("QNN has no {}", type));
      }
    }
    if (reasons.empty() && acceptance.refusal) return find_refusal(context_, partition, *acceptance.refusal);

    // QNN accepts unquantised nodes for any chip, and without FP16 they would fail only on the device.
    for (const size_t position : acceptance.unquantised) {
      const Node& node = graph.nodes.at(position);
      const auto is_float = [&](ValueId id) { return graph.values[id].type == DataType::kFloat32; };
      if (std::ranges::none_of(values_of(node), is_float)) continue;
      if (soc_.fp16 != true) {
        reasons.emplace(position, formatted("QNN would run it in FP16, which {} is not known to have", soc_.name));
      } else if (node.quantised && exceeds_fp16(graph, node)) {
        reasons.emplace(position, "QNN would run it in FP16, which its range does not fit");
      }
      result_.uses_fp16 = true;
    }
    return reasons;
  }

  // Runs only once, since a node's check does not depend on where the others run. Returns whether anything changed.
  bool check_each_node() {
    if (std::exchange(nodes_checked_, true)) return false;
    const bool all_float = !job_.recipe.is_integer();
    Reasons reasons =
        check_nodes(context_, on_npu([&](const Node& node) { return all_float || node.quantised; }), Variant::kFast);
    reasons.merge(check_float_groups(context_, float_groups_));

    std::vector<size_t> rewritten;
    for (const auto& [position, reason] : reasons) {
      if (has_exact_variant(result_.graph, result_.graph.nodes[position])) rewritten.push_back(position);
    }
    for (const size_t position : rewritten) {
      reasons.erase(position);
      lower(position, Variant::kExact);
    }
    reasons.merge(check_nodes(context_, rewritten, Variant::kExact));
    return move_to_cpu(reasons) || !rewritten.empty();
  }

  Reasons check_binaries() const {
    Reasons reasons;
    double budget = kWholeRunsCost;
    for (auto binary = result_.graphs.begin(); const Partition& partition : result_.partitions) {
      if (!partition.on_npu) continue;
      double cost = 0;
      for (const size_t position : partition.nodes) {
        for (const Node& node : result_.lowered[position]) cost += emulation_cost(result_.graph, node);
      }
      if (cost <= budget) {
        budget -= cost;
        reasons.merge(find_error(context_, partition, *binary));
      }
      ++binary;
    }
    return reasons;
  }

  const Job& job_;
  const Soc& soc_;
  const Graph& source_;
  Placement result_;
  const Examples examples_;
  const CheckContext context_;
  // The groups that are still on the NPU.
  std::vector<Group> float_groups_;
  std::vector<Group> chains_;
  bool nodes_checked_ = false;
};

}  // namespace

Placement place(size_t method, const Job& job, const Soc& soc, const Backend& backend) {
  return Placer(method, job, soc, backend).run();
}

}  // namespace hexane::qnn
