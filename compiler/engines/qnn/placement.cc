#include "compiler/engines/qnn/placement.h"

#include <utility>

#include "compiler/engines/qnn/legalise.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/widths.h"
#include "compiler/formats/onnx/onnx.h"
#include "compiler/quant/flow.h"
#include "runtime/base/error.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {
namespace {

Model export_piece(Placement& placement, const Piece& piece, const Architecture& architecture) {
  std::vector<Node> nodes;
  for (const size_t position : piece.nodes) {
    for (size_t part = 0; const Node& node : placement.forms[position])
      nodes.emplace_back(node).name = formatted("{}{}", node_tag(position), part++);
  }
  Graph& graph = placement.graph;
  for (Node& node : nodes) {
    raise_tiny_multipliers(graph, node);
    offset_truncation(graph, node, architecture);
  }
  std::map<ValueId, std::string> own_names;
  for (const ValueId id : piece.inputs) own_names[id] = std::exchange(graph.values[id].name, input_name(graph, id));
  Model model = export_onnx(graph, nodes, piece.inputs, piece.outputs, piece.outputs);
  for (auto& [id, name] : own_names) graph.values[id].name = std::move(name);
  return model;
}

// Adds the piece's model to the placement, and QNN's objections to it.
void try_piece(const Piece& piece, const Job& job, const Backend& backend, bool compile, Placement& placement) {
  const Graph& graph = placement.graph;
  placement.models.push_back(export_piece(placement, piece, architecture_for(job.soc.required_arch())));
  Backend::Verdict verdict = backend.examine(placement.models.back(), compile);
  if (verdict.graph) placement.graphs.push_back(std::move(*verdict.graph));
  for (const size_t position : piece.nodes) {
    const std::string type = graph.nodes[position].type();
    if (verdict.spelt_out.contains(type)) verdict.refused.emplace(position, formatted("QNN has no {}", type));
  }
  if (verdict.refused.empty() && verdict.otherwise) {
    for (const size_t position : piece.nodes) verdict.refused[position] = *verdict.otherwise;
  }
  placement.cpu_reasons.merge(verdict.refused);

  for (const size_t position : piece.nodes) {
    const Node& node = graph.nodes[position];
    if (node.type().starts_with("ArgM") && std::ranges::count(piece.outputs, node.outputs[0]) > 0) {
      placement.cpu_reasons.emplace(
          position, "a stored QNN graph cannot return its int64 indices; a Cast to int32 after it would do");
    }
  }

  // QNN takes these for any chip, and without FP16 they would fail only on the device.
  const auto is_float = [&](ValueId id) { return graph.values[id].type == DataType::kFloat32; };
  for (const size_t position : verdict.unquantised) {
    const Node& node = graph.nodes.at(position);
    if (std::ranges::none_of(node.inputs, is_float) && std::ranges::none_of(node.outputs, is_float)) continue;
    if (job.soc.fp16 == true) {
      placement.uses_fp16 = true;
    } else {
      placement.cpu_reasons.emplace(position,
                                    formatted("QNN would run it in FP16, which {} is not known to have", job.soc.name));
    }
  }
}

}  // namespace

std::string input_name(const Graph& method, ValueId id) {
  return formatted("{}_{}", method.values[id].name,
                   join(method.shapes(method.inputs), "_", [](const Shape& shape) { return to_string(shape); }));
}

Placement place(size_t method, const Job& job, const Backend& backend, bool shares_weights) {
  const Graph& source = (job.recipe.is_integer() ? job.equalised : job.methods)[method];
  Placement result{job.recipe.is_integer() ? job.quantised[method] : source};
  Graph& graph = result.graph;
  if (job.recipe.is_integer()) result.cpu_reasons = unquantised_nodes(graph);
  result.cpu_reasons.merge(legalise(graph));
  const Architecture& architecture = architecture_for(job.soc.required_arch());
  for (size_t position = 0; position < graph.nodes.size(); ++position)
    result.forms.push_back(in_native_widths(graph, graph.nodes[position], source.nodes[position], architecture));

  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    if (std::ranges::any_of(result.forms[position], [&](const Node& node) { return is_too_faint(graph, node); }))
      result.cpu_reasons.emplace(position, "its products are too small a part of its output's range for QNN");
  }

  size_t refused_before = 0;
  do {
    refused_before = result.cpu_reasons.size();
    std::vector<bool> on_npu(graph.nodes.size(), true);
    for (const auto& [position, reason] : result.cpu_reasons) {
      on_npu[position] = false;
      graph.nodes[position] = source.nodes[position];
      result.forms[position] = {source.nodes[position]};
    }
    result.pieces = partition(graph, on_npu);
    result.models.clear();
    result.graphs.clear();
    result.uses_fp16 = false;
    for (const Piece& piece : result.pieces) {
      if (piece.on_npu) try_piece(piece, job, backend, !shares_weights, result);
    }
  } while (result.cpu_reasons.size() > refused_before);
  return result;
}

}  // namespace hexane::qnn
