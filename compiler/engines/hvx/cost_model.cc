// The packets of the kernels that a node would get, for each vector of 128 elements, as `bench` counts them.
#include "compiler/engines/hvx/cost_model.h"

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

// What DDR delivers while the threads run a packet between them, on the chips whose speeds are known.
constexpr double kBytesInPacket = 7;

class NodeCost {
 public:
  NodeCost(const Graph& graph, const Flow& flow, const Node& node, const Widths& widths)
      : graph_(graph), flow_(flow), node_(node), widths_(widths) {}

  double packets() const {
    const ValueId output = node_.outputs[0];
    if (const std::optional<Channels> channels = channels_of(graph_, node_))
      return channels->is_depthwise() ? depthwise(*channels) : product(*channels);
    if (multiplies_activations(graph_, node_)) {
      const double steps = static_cast<double>(graph_.macs(node_)) / wire::kVectorBytes;
      const double packing = 15 * vectors(node_.inputs[1]) * bytes(node_.inputs[1]);
      return steps * bytes(node_.inputs[0]) * bytes(node_.inputs[1]) / 2 + packing;
    }
    if (flow_.root[output] != output || node_.op == Op::kClip) {
      const bool is_free = flow_.is_inside_chain(output) || flow_.group[flow_.root[output]] == flow_.group[output];
      return is_free ? 0 : vectors(output) * (bytes(flow_.root[output]) > 1 ? 19 : 9 * bytes(output));
    }
    if (node_.is_any({Op::kAdd, Op::kSub})) return vectors(output) * (is_narrow() ? 4 : 14);
    if (node_.op == Op::kMaxPool || node_.op == Op::kAveragePool)
      return vectors(output) * static_cast<double>(node_.window.taps()) * (is_narrow() ? 3 : 11);
    // Most other kernels widen what they read, and differ only in the bytes that are moved for them.
    return node_.op == Op::kReshape ? 0 : 2 * vectors(output) * bytes(output);
  }

 private:
  double bytes(ValueId id) const { return widths_.values[id] > 8 ? 2 : 1; }
  double vectors(ValueId id) const {
    return static_cast<double>(size_of(graph_.values[id].shape)) / wire::kVectorBytes;
  }
  double weight_bytes() const { return widths_.weights[position_of(graph_, &node_)] > 8 ? 2 : 1; }
  bool is_narrow() const {
    return std::ranges::all_of(activations_of(graph_, node_), [&](ValueId id) { return bytes(id) == 1; });
  }
  bool has_stride() const {
    return std::ranges::any_of(node_.window.axes, [](const Window::Axis& axis) { return axis.stride > 1; });
  }
  // Of one vector of patches, for each byte plane.
  double gathering() const { return has_stride() ? 4 : node_.window.taps() > 1 ? 1.4 : 0; }

  double product(const Channels& channels) const {
    const double planes = channels.output.planes();
    const double depth = std::ceil(static_cast<double>(channels.row) / wire::kPlaneChannels);
    const double input_bytes = bytes(node_.inputs[0]);
    const double columns = channels.output.vectors();
    const double pixels = channels.output.pixels();
    const double lanes = pixels <= kMaxGemvPixels ? pixels / 16 : columns;
    const double finishing = is_narrow() && weight_bytes() == 1 ? 9 : 10 + 6 * weight_bytes();
    const double products = std::min(input_bytes * weight_bytes(), 3.0);  // since most of auto's nodes are approximate
    const double packets = planes * (2 * depth * lanes * products + finishing * columns) +
                           depth * channels.groups * columns * input_bytes * gathering();
    return std::max(packets, planes * depth * wire::Gemm::kStepBytes * weight_bytes() / kBytesInPacket);
  }

  double depthwise(const Channels& channels) const {
    const auto taps = static_cast<double>(channels.row);
    const double input_bytes = bytes(node_.inputs[0]);
    const double gathered = (has_stride() ? 2 : 1) * std::sqrt(taps) * input_bytes * gathering();
    const bool has_own_kernel = is_narrow() && taps == 9 && !has_stride();
    return channels.output.planes() * channels.output.vectors() *
           (has_own_kernel ? 20 : gathered + 1.4 * taps * input_bytes + 16);
  }

  const Graph& graph_;
  const Flow& flow_;
  const Node& node_;
  const Widths& widths_;
};

class HvxCostModel : public CostModel {
 public:
  double time(const Graph& graph, const Flow& flow, const Node& node, const Widths& widths) const override {
    return NodeCost(graph, flow, node, widths).packets();
  }
};

}  // namespace

const CostModel& cost_model() {
  static const HvxCostModel instance;
  return instance;
}

}  // namespace hexane::hvx
