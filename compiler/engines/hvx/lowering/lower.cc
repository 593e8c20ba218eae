#include "compiler/engines/hvx/lowering/lower.h"

#include <set>

#include "compiler/engines/hvx/lowering/chains.h"
#include "compiler/engines/hvx/lowering/context.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::hvx {
namespace {

View lower_reshape(const LoweringContext& context) { return context.input(0); }
View lower_relu(const LoweringContext& context) {
  return requantised(context.builder, context.input(0), context.quant(), true);
}

bool is_integer_arithmetic(const Graph& graph, const Node& node) {
  using enum Op;
  return node.is_any({kAdd, kSub, kMul, kDiv, kMod, kNeg, kAbs, kMax, kMin, kClip, kWhere, kEqual, kGreater,
                      kGreaterOrEqual, kLess, kLessOrEqual}) &&
         is_index_type(graph.values[node.inputs.back()].type);
}

JointLowering* joint_lowering_of(const Node& node) {
  if (node.op == Op::kTopK) return lower_top_k;
  return node.is_any({Op::kLSTM, Op::kGRU}) ? lower_recurrent : nullptr;
}

Lowering* lowering_of(const Graph& graph, const Node& node) {
  if (is_integer_arithmetic(graph, node)) return lower_integer_arithmetic;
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
    case kCumSum: return lower_cumsum;

    case kReshape: return lower_reshape;
    case kTranspose: return lower_transpose;
    case kConcat: return lower_concat;
    case kSplit: return lower_split;
    case kSlice: return lower_slice;
    case kPad: return lower_pad;
    case kGather: return lower_gather;
    case kGatherElements: return lower_gather_elements;
    case kGatherND: return lower_gather_nd;
    case kScatterElements: case kScatterND: return lower_scatter;
    case kExpand: return lower_expand;
    case kTile: return lower_tile;
    case kDepthToSpace: return lower_depth_to_space;
    case kSpaceToDepth: return lower_space_to_depth;
    case kResize: return lower_resize;
    case kGridSample: return lower_grid_sample;
    case kCameraFrame: return lower_camera_frame;

    default: break;
  }
  // clang-format on
  if (node.op == Op::kOpaque && !node.onnx->reason.empty()) refuse("{}", node.onnx->reason);
  refuse("the hvx engine has no such {}", node.type());
}

void take_from_host(ProgramBuilder& builder, ValueId id, IntegerRange range) {
  const Value& value = builder.graph().values[id];
  View& view = builder.result().views[id] = builder.unplaced(id, quant_of(value));
  view.saturated =
      is_index_type(value.type) ? !range.fits_word() : info(value.type).kind != 'f' && info(value.type).size > 1;
}

// Records the view that holds a value, requantised if it is not in the value's own encoding.
void define(ProgramBuilder& builder, ValueId id, const View& result, bool is_output) {
  const Value& value = builder.graph().values[id];
  View view = result.reshaped(value.shape);
  if (value.type == DataType::kFloat32) view = requantised(builder, view, quant_of(value));
  if (is_output && view.saturated) refuse("it passes on integers that may not fit {} bits", 8 * view.quant.bytes);
  if (is_output && builder.is_unplaced(view)) view = builder.arrange(view, flat_layout(view.shape));
  Lowered& lowered = builder.result();
  lowered.storages[view.storage].kept_until = std::max<size_t>(lowered.calls.size(), 1) - 1;
  lowered.views[id] = view;
}

void lower_node(ProgramBuilder& builder, const Node& node, const Chains& chains, std::span<const IntegerRange> ranges,
                const std::set<ValueId>& outputs) {
  const Graph& graph = builder.graph();
  if (std::ranges::any_of(node.outputs, [&](ValueId id) { return size_of(graph.values[id].shape) == 0; }))
    refuse("its output is empty");
  if (chains.has(node)) {
    const ValueId id = node.outputs[0];
    if (!chains.is_needed(id)) return;
    // A lone Add or Relu has a kernel that is faster than a LUT.
    const bool plain = node.is_any({Op::kAdd, Op::kRelu}) &&
                       std::ranges::all_of(node.inputs, [&](ValueId input) { return chains.root(input) == input; });
    if (!plain) return define(builder, id, chains.lower(builder, id), outputs.contains(id));
  }
  JointLowering* const joint = joint_lowering_of(node);
  const std::vector<View> views = joint != nullptr ? joint({builder, graph, ranges, node}) : std::vector<View>();
  for (size_t position = 0, done = 0; done < node.outputs.size(); ++position) {
    const std::optional<ValueId> id = node.output(position);
    if (!id) continue;
    const View view =
        joint != nullptr ? views.at(position) : lowering_of(graph, node)({builder, graph, ranges, node, position});
    define(builder, *id, view, outputs.contains(*id));
    ++done;
  }
}

// The ties whose state can stay on the DSP, since this partition alone reads the input, and gives the output.
std::vector<Tie> ties_within(const Graph& graph, const Partition& partition) {
  std::vector<Tie> ties = graph.ties;
  std::erase_if(ties, [&](Tie tie) {
    const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, tie.input) > 0; };
    const auto readers = std::ranges::count_if(partition.nodes, [&](size_t at) { return reads(graph.nodes[at]); });
    const Value& input = graph.values[tie.input];
    return readers == 0 || readers < std::ranges::count_if(graph.nodes, reads) || !input.encoding ||
           input.bytes() == 0 || std::ranges::count(partition.outputs, tie.output) == 0 ||
           std::ranges::count(graph.outputs, tie.input) > 0;
  });
  return ties;
}

// Goes on past a refused node, so that one call finds them all. If it adds any refusal, its result is of no use.
Lowered lower(const Graph& graph, const Partition& partition, std::span<const IntegerRange> ranges,
              Constants& constants, Refusals& refusals) {
  ProgramBuilder builder(graph, constants);
  const Chains chains(graph, partition);
  const std::set<ValueId> outputs(partition.outputs.begin(), partition.outputs.end());
  for (const ValueId id : partition.inputs) take_from_host(builder, id, ranges[id]);
  std::map<ValueId, View> old_states;  // by the output that follows each
  for (const Tie tie : ties_within(graph, partition))
    old_states.emplace(tie.output, builder.old_state(tie.input, quant_of(graph.values[tie.input])));
  for (size_t i = 0; i < partition.nodes.size(); ++i) {
    const Node& node = graph.nodes[partition.nodes[i]];
    builder.start_node(i);
    try {
      lower_node(builder, node, chains, ranges, outputs);
      for (const ValueId id : node.outputs) {
        if (!old_states.contains(id)) continue;
        View& view = builder.result().views.at(id);
        view = builder.new_state(requantised(builder, view, old_states.at(id).quant), old_states.at(id));
      }
    } catch (const Unsupported& refusal) {
      refusals.emplace(partition.nodes[i], refusal.what());
      for (const ValueId id : node.outputs) take_from_host(builder, id, ranges[id]);
    } catch (const std::exception& exception) {
      fail("lowering {}: {}", node.description(), as_error(exception).what());
    }
  }
  return std::move(builder.result());
}

}  // namespace

Placement place(const Graph& graph, Constants& constants) {
  Placement result;
  result.cpu_reasons = unquantised_nodes(graph);
  const std::vector<IntegerRange> ranges = find_integer_ranges(graph);
  for (;;) {
    std::vector<bool> on_npu(graph.nodes.size(), true);
    for (const auto& [position, reason] : result.cpu_reasons) on_npu[position] = false;
    result.partitions = partition(graph, on_npu);
    result.programs.clear();

    Constants attempt = constants;
    Refusals refusals;
    for (const Partition& partition : result.partitions) {
      result.programs.push_back(partition.on_npu ? lower(graph, partition, ranges, attempt, refusals) : Lowered{});
    }
    // Between nodes on the CPU, a partition that computes nothing would only round its values.
    const bool all_lowered = refusals.empty();
    for (size_t i = 0; i < result.partitions.size() && all_lowered && !result.cpu_reasons.empty(); ++i) {
      if (!result.partitions[i].on_npu || !result.programs[i].calls.empty()) continue;
      for (const size_t position : result.partitions[i].nodes)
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
