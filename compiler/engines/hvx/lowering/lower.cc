#include "compiler/engines/hvx/lowering/lower.h"

#include <algorithm>
#include <set>

#include "compiler/engines/hvx/lowering/chains.h"
#include "compiler/engines/hvx/lowering/context.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using Lowering = View (*)(const Site&);

View lower_reshape(const Site& site) { return site.input(0); }
View lower_relu(const Site& site) { return regridded(site.builder, site.input(0), site.grid(), true); }

Lowering lowering_of(const Node& node) {
  // clang-format off
  switch (node.op) {
    using enum Op;
    case kConv: return lower_conv;
    case kLinear: return lower_linear;
    case kMatMul: return lower_matmul;
    case kMaxPool: case kAveragePool: return lower_pool;
    case kGlobalMaxPool: case kGlobalAveragePool: return lower_global_pool;

    case kAdd: case kSub: case kMul: case kDiv: case kMax: case kMin: case kPRelu: case kAnd: case kOr: case kXor:
    case kEqual: case kGreater: case kGreaterOrEqual: case kLess: case kLessOrEqual: return lower_arithmetic;
    case kRelu: return lower_relu;
    case kWhere: return lower_where;
    case kCast: return lower_cast;
    case kQuantizeLinear: return lower_quantise;
    case kDequantizeLinear: return lower_dequantise;

    case kSoftmax: return lower_softmax;
    case kLayerNormalization: case kRMSNormalization:
    case kInstanceNormalization: case kGroupNormalization: return lower_norm;
    case kReduceMax: case kReduceMin: case kReduceSum: case kReduceMean: return lower_reduction;
    case kArgMax: case kArgMin: return lower_arg_extreme;

    case kReshape: return lower_reshape;
    case kTranspose: return lower_transpose;
    case kConcat: return lower_concat;
    case kSplit: return lower_split;
    case kSlice: return lower_slice;
    case kPad: return lower_pad;
    case kGather: return lower_gather;
    case kExpand: return lower_expand;
    case kTile: return lower_tile;
    case kDepthToSpace: return lower_depth_to_space;
    case kSpaceToDepth: return lower_space_to_depth;
    case kResize: return lower_resize;

    default: break;
  }
  // clang-format on
  if (node.op == Op::kOpaque && !node.onnx->reason.empty()) refuse("{}", node.onnx->reason);
  refuse("the hvx engine has no such {}", node.type());
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, const Partition& piece, Constants& constants)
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
      } catch (const Unsupported& refusal) {
        refusals.emplace(piece_.nodes[i], refusal.what());
        for (const ValueId id : node.outputs) take_from_host(id);
      } catch (const std::exception& exception) {
        fail("lowering {}: {}", node.description(), as_error(exception).what());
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
      refuse("its output is empty");
    if (chains_.has(node)) {
      const ValueId id = node.outputs[0];
      if (!chains_.is_needed(id)) return;
      // A table would only be slower.
      const bool plain = node.is_any({Op::kAdd, Op::kRelu}) &&
                         std::ranges::all_of(node.inputs, [&](ValueId input) { return chains_.root(input) == input; });
      if (!plain) return define(id, chains_.lower(builder_, id));
    }
    const Lowering lowering = lowering_of(node);
    for (size_t position = 0, done = 0; done < node.outputs.size(); ++position) {
      const std::optional<ValueId> id = node.output(position);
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
      if (view.saturated) refuse("it passes on integers that may not fit 16 bits");
      if (builder_.is_unplaced(view)) view = builder_.arrange(view, flat_form(view.shape));
    }
    Lowered& lowered = builder_.result();
    lowered.storages[view.storage].kept_until = std::max<size_t>(lowered.steps.size(), 1) - 1;
    lowered.views[id] = view;
  }

  const Graph& graph_;
  const Partition& piece_;
  Builder builder_;
  const Chains chains_;
  const std::set<ValueId> outputs_;
};

}  // namespace

Lowered lower(const Graph& graph, const Partition& piece, Constants& constants, Refusals& refusals) {
  return Lowerer(graph, piece, constants).run(refusals);
}

}  // namespace hexane::hvx
