#include "compiler/engines/qnn/placement.h"

#include <utility>

#include "compiler/engines/qnn/checks/crop.h"
#include "compiler/engines/qnn/checks/pieces.h"
#include "compiler/engines/qnn/fp16.h"
#include "compiler/engines/qnn/groups.h"
#include "compiler/engines/qnn/legalise.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// In emulation_cost's units, for all the pieces of a method.
constexpr double kWholeRunsCost = 1e10;

class Placer {
 public:
  Placer(size_t method, const Job& job, const Soc& soc, const Backend& backend)
      : job_(job),
        soc_(soc),
        source_((job.recipe.is_integer() ? job.equalised : job.methods)[method]),
        result_{job.recipe.is_integer() ? job.quantised[method] : source_},
        examples_(source_, result_.graph, job.samples, method),
        bench_{result_.graph, examples_, backend, architecture_for(soc.required_arch())},
        compiler_(bench_, result_.forms) {
    if (!job.recipe.is_integer()) return;
    float_groups_ = find_float_groups(result_.graph);
    chains_ = find_pointwise_chains(result_.graph);
  }

  Placement run() && {
    Graph& graph = result_.graph;
    result_.forms.resize(graph.nodes.size());
    for (const size_t position : on_npu()) write_form(position, Form::kFast);
    move_to_cpu(foreseen_faults());
    move_to_cpu(unfit_for_fp16(examples_, on_npu([](const Node& node) { return !node.quantised; })));
    while (compile_pieces() || probe() || move_to_cpu(check_binaries())) continue;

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

  void write_form(size_t position, Form form) {
    Graph& graph = result_.graph;
    result_.forms[position] =
        legalise(graph, graph.nodes[position], source_.nodes[position], bench_.architecture, form);
  }

  Reasons foreseen_faults() const {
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
      if (std::ranges::any_of(result_.forms[position], [&](const Node& node) { return is_too_faint(graph, node); }))
        reasons.emplace(position, "its products are too small a part of its output's range for QNN");
    }
    return reasons;
  }

  // A group goes as a whole. What a float node needs of float, it needs of those before it; and a chain is not worth
  // rounding in its middle.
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
      result_.forms[position] = {node};
    }
    return result_.cpu_reasons.size() > before;
  }

  // Cuts the graph afresh. Returns whether QNN's objections changed anything.
  bool compile_pieces() {
    std::vector<bool> sides(source_.nodes.size());
    for (const size_t position : on_npu()) sides[position] = true;
    result_.pieces = partition(result_.graph, sides);
    result_.models.clear();
    result_.graphs.clear();
    result_.uses_fp16 = false;
    Reasons reasons;
    for (const Partition& piece : result_.pieces) {
      try {
        if (piece.on_npu) reasons.merge(compile_partition(piece));
      } catch (const ModelError& error) {
        // Probes find every node that fails by itself, and sooner.
        if (!probe()) reasons.merge(compiler_.find_failure(piece, error.what()));
        move_to_cpu(reasons);
        return true;
      }
    }
    return move_to_cpu(reasons);
  }

  Reasons compile_partition(const Partition& piece) {
    Reasons reasons;
    for (const size_t position : piece.nodes) {
      const Node& node = source_.nodes[position];
      if (node.is(Trait::kArgExtreme) && std::ranges::count(piece.outputs, node.outputs[0]) > 0)
        reasons[position] = "a stored QNN graph cannot return its int64 indices; a Cast to int32 after it would do";
    }
    if (!reasons.empty()) return reasons;

    const Model& model = result_.models.emplace_back(compiler_.model_of(piece));
    const Backend::Verdict verdict = bench_.backend.examine(model, true);
    reasons = objections(piece, verdict);
    if (reasons.empty())
      result_.graphs.push_back(verdict.graph ? *verdict.graph : bench_.backend.compile({&model, 1}).front());
    return reasons;
  }

  Reasons objections(const Partition& piece, const Backend::Verdict& verdict) {
    const Graph& graph = result_.graph;
    Reasons reasons = verdict.refused;
    for (const size_t position : piece.nodes) {
      for (const Node& node : result_.forms[position]) {
        const std::string type = onnx_type(graph, node);
        if (verdict.spelt_out.contains(type)) reasons.emplace(position, formatted("QNN has no {}", type));
      }
    }
    if (reasons.empty() && verdict.otherwise) return compiler_.find_refusal(piece, *verdict.otherwise);

    // QNN takes these for any chip, and without FP16 they would fail only on the device.
    for (const size_t position : verdict.unquantised) {
      const Node& node = graph.nodes.at(position);
      const auto is_float = [&](ValueId id) { return graph.values[id].type == DataType::kFloat32; };
      if (std::ranges::none_of(node.inputs, is_float) && std::ranges::none_of(node.outputs, is_float)) continue;
      if (soc_.fp16 != true) {
        reasons.emplace(position, formatted("QNN would run it in FP16, which {} is not known to have", soc_.name));
      } else if (node.quantised && exceeds_fp16(graph, node)) {
        reasons.emplace(position, "QNN would run it in FP16, which its range does not fit");
      }
      result_.uses_fp16 = true;
    }
    return reasons;
  }

  // Only once, since a probe does not depend on where the other nodes run. Returns whether that changed anything.
  bool probe() {
    if (std::exchange(probed_, true)) return false;
    const bool all_float = !job_.recipe.is_integer();
    Reasons reasons =
        probe_nodes(bench_, on_npu([&](const Node& node) { return all_float || node.quantised; }), Form::kFast);
    reasons.merge(probe_float_groups(bench_, float_groups_));

    std::vector<size_t> rewritten;
    for (const auto& [position, reason] : reasons) {
      if (has_exact_form(result_.graph, result_.graph.nodes[position])) rewritten.push_back(position);
    }
    for (const size_t position : rewritten) {
      reasons.erase(position);
      write_form(position, Form::kExact);
    }
    reasons.merge(probe_nodes(bench_, rewritten, Form::kExact));
    return move_to_cpu(reasons) || !rewritten.empty();
  }

  Reasons check_binaries() const {
    Reasons reasons;
    double budget = kWholeRunsCost;
    for (auto binary = result_.graphs.begin(); const Partition& piece : result_.pieces) {
      if (!piece.on_npu) continue;
      double cost = 0;
      for (const size_t position : piece.nodes) {
        for (const Node& node : result_.forms[position]) cost += emulation_cost(result_.graph, node);
      }
      if (cost <= budget) {
        budget -= cost;
        reasons.merge(compiler_.find_error(piece, *binary));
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
  const Bench bench_;
  const PieceCompiler compiler_;
  // Those that are still on the NPU.
  std::vector<Group> float_groups_;
  std::vector<Group> chains_;
  bool probed_ = false;
};

}  // namespace

Placement place(size_t method, const Job& job, const Soc& soc, const Backend& backend) {
  return Placer(method, job, soc, backend).run();
}

}  // namespace hexane::qnn
