#include "compiler/engines/qnn/placement.h"

#include <cmath>

#include "compiler/formats/onnx/onnx.h"
#include "runtime/base/error.h"
#include "runtime/engines/qnn/profile.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {
namespace {

// Given two unsigned 16-bit operands, QNN narrows one to 8 bits without a word. Newer chips keep all the bits of a
// symmetric second operand; on older ones the narrowing is at least made plain.
void legalise_matmuls(Graph& graph, const Job& job, std::vector<std::string>& notes) {
  const Architecture& architecture = architecture_for(job.soc.required_arch());
  for (Node& node : graph.nodes) {
    const auto is_wide = [&](ValueId id) { return graph.values[id].encoding && graph.values[id].encoding->bits == 16; };
    if (node.type() != "MatMul" || !std::ranges::all_of(node.inputs, is_wide)) continue;
    const Encoding& wide = *graph.values[node.inputs[1]].encoding;
    if (architecture.wide_matmul) {
      const float reach = wide.scale() * static_cast<float>(std::max(wide.zero_point, UINT16_MAX - wide.zero_point));
      node.conversions[1] = {.scales = {reach / INT16_MAX}, .bits = 16, .is_signed = true};
    } else {
      constexpr float kRatio = UINT16_MAX / UINT8_MAX;
      node.conversions[1] = {.scales = {wide.scale() * kRatio},
                             .zero_point = static_cast<int>(std::lround(wide.zero_point / kRatio))};
      const std::string note = formatted("{}: v{} cannot multiply 16 bits by 16, so its second operand has 8",
                                         node.description(), *job.soc.arch);
      if (std::ranges::count(notes, note) == 0) notes.push_back(note);
    }
  }
}

// QNN rounds a pool's size up differently from ONNX, and miscounts the last windows, so it is given padding instead.
void pad_instead_of_rounding(ops::Window& window, const Shape& input) {
  const Shape output = window.slide(input);
  for (size_t i = 0; i < window.axes.size() && window.round_up; ++i) {
    ops::Window::Axis& axis = window.axes[i];
    axis.pad_after =
        std::max<int64_t>((output[i + 2] - 1) * axis.stride + axis.reach() - axis.pad_before - input[i + 2], 0);
  }
  window.round_up = false;
}

void legalise(Node& node, const Shape& input, size_t position, Placement& placement) {
  if (auto* pool = std::get_if<ops::MaxPool>(&node.op)) pad_instead_of_rounding(pool->window, input);
  if (auto* pool = std::get_if<ops::AveragePool>(&node.op)) {
    if (pool->window.round_up && pool->counts_padding)
      placement.cpu_reasons[position] = "QNN miscounts windows with both ceil_mode and count_include_pad";
    pad_instead_of_rounding(pool->window, input);
  }
  const auto* foreign = std::get_if<ops::Foreign>(&node.op);
  if (foreign != nullptr && foreign->has_subgraphs) placement.cpu_reasons[position] = "it has subgraphs";
}

Graph quantised_for_chip(const Graph& source, const Job& job, std::vector<std::string>& notes) {
  if (!job.recipe.is_integer()) return source;
  Recipe recipe = job.recipe;
  if (recipe.activation_bits > 8) recipe.multiplier_bits = architecture_for(job.soc.required_arch()).multiplier_bits;
  Graph graph = quantise(source, job.statistics, recipe);
  legalise_matmuls(graph, job, notes);
  return graph;
}

Model export_piece(Graph graph, const Piece& piece) {
  for (const ValueId id : piece.inputs) graph.values[id].name = input_name(graph, id);
  std::vector<Node> nodes;
  nodes.reserve(piece.nodes.size());
  for (const size_t position : piece.nodes) nodes.emplace_back(graph.nodes[position]).name = node_tag(position);
  return export_onnx(graph, nodes, piece.inputs, piece.outputs, piece.outputs);
}

// Adds the piece's model to the placement, and QNN's objections to it.
void try_piece(const Piece& piece, const Job& job, const Backend& backend, Placement& placement) {
  const Graph& graph = placement.graph;
  Backend::Verdict verdict = backend.examine(placement.models.emplace_back(export_piece(graph, piece)));
  for (const size_t position : piece.nodes) {
    const std::string type = graph.nodes[position].type();
    if (verdict.spelt_out.contains(type)) verdict.refused.emplace(position, formatted("QNN has no {}", type));
  }
  if (verdict.refused.empty() && verdict.otherwise) {
    for (const size_t position : piece.nodes) verdict.refused[position] = *verdict.otherwise;
  }
  placement.cpu_reasons.merge(verdict.refused);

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

Placement place(const Graph& source, const Job& job, const Backend& backend, std::vector<std::string>& notes) {
  Placement result{quantised_for_chip(source, job, notes)};
  Graph& graph = result.graph;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Node& node = graph.nodes[position];
    if (!node.inputs.empty()) legalise(node, graph.values[node.inputs[0]].shape, position, result);
  }

  size_t refused_before = 0;
  do {
    refused_before = result.cpu_reasons.size();
    std::vector<bool> on_npu(graph.nodes.size(), true);
    for (const auto& [position, reason] : result.cpu_reasons) {
      on_npu[position] = false;
      graph.nodes[position] = source.nodes[position];
    }
    result.pieces = partition(graph, on_npu);
    result.models.clear();
    result.uses_fp16 = false;
    for (const Piece& piece : result.pieces) {
      if (piece.on_npu) try_piece(piece, job, backend, result);
    }
  } while (result.cpu_reasons.size() > refused_before);
  return result;
}

}  // namespace hexane::qnn
