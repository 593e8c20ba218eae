#include "compiler/engines/hvx/lowering/lower.h"

#include <algorithm>
#include <set>

#include "compiler/engines/hvx/lowering/chains.h"
#include "compiler/engines/hvx/lowering/context.h"
#include "runtime/base/error.h"

namespace hexane::hvx {
namespace {

using Lowering = View (*)(const Site&);

View lower_reshape(const Site& site) { return site.input(0); }
View lower_relu(const Site& site) { return regridded(site.builder, site.input(0), site.grid(), true); }

Lowering lowering_of(const Node& node) {
  static const std::map<std::string, Lowering> own_ops = {
      {"Add", lower_arithmetic},
      {"AveragePool", lower_pool},
      {"Conv", lower_conv},
      {"Gemm", lower_linear},
      {"GlobalAveragePool", lower_global_pool},
      {"GlobalMaxPool", lower_global_pool},
      {"MaxPool", lower_pool},
      {"Relu", lower_relu},
      {"Reshape", lower_reshape},
  };
  static const std::map<std::string, Lowering> onnx_ops = {
      {"And", lower_arithmetic},
      {"ArgMax", lower_arg_extreme},
      {"ArgMin", lower_arg_extreme},
      {"Cast", lower_cast},
      {"Concat", lower_concat},
      {"DepthToSpace", lower_depth_to_space},
      {"DequantizeLinear", lower_dequantise},
      {"Div", lower_arithmetic},
      {"Equal", lower_arithmetic},
      {"Expand", lower_expand},
      {"Gather", lower_gather},
      {"Greater", lower_arithmetic},
      {"GreaterOrEqual", lower_arithmetic},
      {"GroupNormalization", lower_norm},
      {"InstanceNormalization", lower_norm},
      {"LayerNormalization", lower_norm},
      {"Less", lower_arithmetic},
      {"LessOrEqual", lower_arithmetic},
      {"MatMul", lower_matmul},
      {"Max", lower_arithmetic},
      {"Min", lower_arithmetic},
      {"Mul", lower_arithmetic},
      {"Or", lower_arithmetic},
      {"PRelu", lower_arithmetic},
      {"Pad", lower_pad},
      {"QuantizeLinear", lower_quantise},
      {"RMSNormalization", lower_norm},
      {"ReduceMax", lower_reduction},
      {"ReduceMean", lower_reduction},
      {"ReduceMin", lower_reduction},
      {"ReduceSum", lower_reduction},
      {"Resize", lower_resize},
      {"SimplifiedLayerNormalization", lower_norm},
      {"Slice", lower_slice},
      {"Softmax", lower_softmax},
      {"SpaceToDepth", lower_space_to_depth},
      {"Split", lower_split},
      {"Sub", lower_arithmetic},
      {"Tile", lower_tile},
      {"Transpose", lower_transpose},
      {"Upsample", lower_resize},
      {"Where", lower_where},
      {"Xor", lower_arithmetic},
      {"com.microsoft.DequantizeLinear", lower_dequantise},
      {"com.microsoft.QuantizeLinear", lower_quantise},
  };
  const auto* onnx = std::get_if<ops::Onnx>(&node.op);
  const auto& table = onnx != nullptr ? onnx_ops : own_ops;
  if (const auto found = table.find(node.type()); found != table.end()) return found->second;
  fail("{}", onnx != nullptr && !onnx->reason.empty() ? onnx->reason
                                                      : formatted("the hvx engine has no such {}", node.type()));
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, const Piece& piece, Constants& constants)
      : graph_(graph),
        piece_(piece),
        builder_(graph, constants),
        chains_(graph, piece),
        outputs_(piece.outputs.begin(), piece.outputs.end()) {}

  Lowered run(Refusals& refusals) && {
    for (const ValueId id : piece_.inputs) take_from_host(id);
    for (size_t i = 0; i < piece_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[piece_.nodes[i]];
      builder_.start_node(i);
      try {
        lower(node);
      } catch (const std::exception& exception) {
        refusals.emplace(piece_.nodes[i], as_error(exception).what());
        for (const ValueId id : node.outputs) take_from_host(id);
      }
    }
    return std::move(builder_.result());
  }

 private:
  void take_from_host(ValueId id) {
    View& view = builder_.result().views[id] = builder_.unplaced(id, grid_of(graph_.values[id]));
    const TypeInfo& type = info(graph_.values[id].type);
    view.saturated = type.kind != 'f' && type.size > 1;
  }

  void lower(const Node& node) {
    if (std::ranges::any_of(node.outputs, [&](ValueId id) { return size_of(graph_.values[id].shape) == 0; }))
      fail("its output is empty");
    if (chains_.has(node)) {
      const ValueId id = node.outputs[0];
      if (!chains_.is_needed(id)) return;
      // A table would only be slower.
      const bool plain = !std::holds_alternative<ops::Onnx>(node.op) &&
                         std::ranges::all_of(node.inputs, [&](ValueId input) { return chains_.root(input) == input; });
      if (!plain) return define(id, chains_.lower(builder_, id));
    }
    const Lowering lowering = lowering_of(node);
    for (size_t position = 0, done = 0; done < node.outputs.size(); ++position) {
      const std::optional<ValueId> id = node.onnx_output(position);
      if (!id) continue;
      define(*id, lowering({builder_, graph_, node, position}));
      ++done;
    }
  }

  void define(ValueId id, const View& result) {
    const Value& value = graph_.values[id];
    View view = result.reshaped(value.shape);
    if (value.type == DataType::kFloat32) view = regridded(builder_, view, grid_of(value));
    if (outputs_.contains(id)) {
      if (view.saturated) fail("it passes on integers that may not fit 16 bits");
      if (builder_.is_unplaced(view)) view = builder_.arrange(view, flat_form(view.shape));
    }
    Lowered& lowered = builder_.result();
    lowered.storages[view.storage].kept_until = std::max<size_t>(lowered.steps.size(), 1) - 1;
    lowered.views[id] = view;
  }

  const Graph& graph_;
  const Piece& piece_;
  Builder builder_;
  const Chains chains_;
  const std::set<ValueId> outputs_;
};

}  // namespace

Lowered lower(const Graph& graph, const Piece& piece, Constants& constants, Refusals& refusals) {
  return Lowerer(graph, piece, constants).run(refusals);
}

}  // namespace hexane::hvx
