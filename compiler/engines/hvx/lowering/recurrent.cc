// LSTM and GRU. One command multiplies the inputs of all steps, and the others take the steps in turn. All of those
// name the same weights.
#include <cmath>

#include "compiler/engines/hvx/lowering/gate_tiles.h"
#include "compiler/engines/hvx/lowering/integers.h"

namespace hexane::hvx {
namespace {

using wire::Recurrence;

// One direction of a layer.
class Sweep {
 public:
  // ONNX's inputs.
  enum Position : size_t { kX, kInputWeights, kOwnWeights, kBiases, kLengths, kFirstHidden, kFirstCell, kPeepholes };

  Sweep(const LoweringContext& context, int64_t direction, bool reverses)
      : context_(context), direction_(direction), reverses_(reverses) {
    // The hidden state is a blend of its first value and of a tanh. A cell state gains less than 1 in a step.
    const double hidden_reach = is_lstm_ ? 1 : std::max(reach_at(kFirstHidden), 1.0);
    const double state_reach = is_lstm_ ? reach_at(kFirstCell) + static_cast<double>(steps_) : hidden_reach;
    constexpr int kFewestStateBits = 10;
    const int bits = std::min<int>(28 - std::ilogb(state_reach), Recurrence::kMaxStateBits);
    if (bits < kFewestStateBits) refuse("its state may reach {:.0f}, which is too much for 32 bits", state_reach);
    const QuantParams hidden_quant{static_cast<float>(hidden_reach / INT16_MAX), 1 << 15, 2};

    multiply_inputs();
    state_ = first_state({std::ldexp(1.0F, -bits), 0, kWordQuant.bytes});
    const Shape shape{steps_, batch_, units_};
    hidden_ = builder_.allocate(shape, layout_of(shape, "ccp", false), hidden_quant, /*in_ddr=*/true);
    command_.state = integers_in(builder_, state_);
    command_.state_bits = bits;
    command_.output_factor =
        to_factor(std::ldexp(1.0 / hidden_quant.scale, is_lstm_ ? -Recurrence::kLstmResultBits : -bits));
    command_.units = units_;
    command_.batch = batch_;
    command_.reverses = reverses;
    take_steps();
  }

  // Its part of an output, by ONNX's position.
  View output(size_t position) const {
    if (position == 0) return hidden_.reshaped({steps_, 1, batch_, units_});
    return position == 1 ? hidden_at(steps_ - 1) : state_.reshaped({1, batch_, units_});
  }

 private:
  // A kind of step, with its weights.
  struct Stage {
    Recurrence::Cell cell;
    GateTiles tiles;
    wire::Address filters;
  };

  double reach_at(size_t position) const {
    if (!context_.has(position)) return 0;
    const QuantParams quant = context_.input(position).quant;
    return is_all(context_.graph, *context_.node.input(position), 0) ? 0 : double{quant.scale} * quant.reach();
  }

  Gates gates_at(Position position) const {
    const Tensor* weights = floats_of(context_.graph, *context_.node.input(position));
    if (weights == nullptr) refuse("its weights '{}' are not constant", context_.value(position).name);
    const size_t rows = gate_count_ * units_;
    const size_t size = rows * weights->shape().back();
    const size_t first_bias = (2 * direction_ + (position == kOwnWeights ? 1 : 0)) * rows;
    return {weights->values<float>().subspan(direction_ * size, size), std::span(biases_).subspan(first_bias, rows),
            static_cast<size_t>(units_)};
  }

  // With the last axis along plain rows, for scalar loads.
  View in_rows(const View& view) const {
    const View rows = builder_.arrange(view, layout_of(view.shape, "ccp", false));
    builder_.keep_in_ddr(rows);
    return rows;
  }

  wire::Address bytes_for(int64_t count) const {
    return builder_.operand(builder_.allocate({count}, flat_layout(Shape{count}), kBoolQuant)).start;
  }

  void multiply_inputs() {
    using wire::GateGemm;
    const View input = in_rows(context_.input(kX));
    const GateTiles tiles = pack_gates(gates_at(kInputWeights), GateGemm::kTileVectors);
    command_.gate_vectors = tiles.count * GateGemm::kTileVectors;
    gates_ = bytes_for(steps_ * batch_ * command_.gate_vectors * wire::kVectorBytes);
    builder_.emit(GateGemm{.input = builder_.operand(input),
                           .output = gates_,
                           .filters = builder_.add_constant(tiles.bytes),
                           .factor = tiles.factor(input.quant),
                           .rows = static_cast<uint32_t>(steps_ * batch_),
                           .depth = tiles.depth,
                           .tiles = tiles.count});
  }

  View first_state(QuantParams quant) const {
    const Position position = is_lstm_ ? kFirstCell : kFirstHidden;
    const Shape shape{batch_, units_};
    const MatrixLayout layout = layout_of(shape, "gp", true);
    if (reach_at(position) == 0)
      return compute_integers(builder_, wire::IntegerArithmetic::kLarger, {0, 0}, {shape, quant, layout});
    return rescaled(builder_, builder_.sliced(context_.input(position), 0, direction_, 1).reshaped(shape), quant,
                    layout);
  }

  int64_t time_of(int64_t step) const { return reverses_ ? steps_ - 1 - step : step; }
  View hidden_at(int64_t step) const { return builder_.sliced(hidden_, 0, time_of(step), 1); }

  // Every step reads all the weights, so unless the steps are few those are first copied into VTCM.
  Stage stage_of(Recurrence::Cell cell, size_t first_gate) const {
    constexpr int64_t kFewSteps = 4;
    GateTiles tiles = pack_gates(gates_at(kOwnWeights).part(first_gate, cell), cell);
    const wire::Address filters = builder_.add_constant(tiles.bytes);
    if (steps_ <= kFewSteps) return {cell, std::move(tiles), filters};
    const wire::Address copy = bytes_for(std::ssize(tiles.bytes));
    const auto size = static_cast<uint32_t>(tiles.bytes.size() / tiles.count);
    builder_.emit(wire::Copy{filters, copy, size, 0, {{{tiles.count, size, size}}}});
    return {cell, std::move(tiles), copy};
  }

  // `output` has the rows of the earliest time among the steps.
  void emit(const Stage& stage, const View& input, const View& output, int64_t first, int64_t count) {
    const int64_t time = std::min(time_of(first), time_of(first + count - 1));
    command_.input = builder_.operand(input);
    command_.output = builder_.operand(output);
    command_.gates = {gates_.buffer, static_cast<uint32_t>(time * batch_ * command_.gate_vectors * wire::kVectorBytes)};
    command_.filters = stage.filters;
    command_.factor = stage.tiles.factor(input.quant);
    command_.steps = count;
    command_.cell = stage.cell;
    builder_.emit(command_);
  }

  void take_steps() {
    const Shape shape{1, batch_, units_};
    const View first =
        in_rows(reach_at(kFirstHidden) > 0 ? builder_.sliced(context_.input(kFirstHidden), 0, direction_, 1)
                                           : builder_.filled(shape, 0, kBoolQuant));
    const auto before = [&](int64_t step) { return step == 0 ? first : hidden_at(step - 1); };
    if (!is_lstm_ && context_.attributes.integer("linear_before_reset", 0) == 0) {
      const Stage reset = stage_of(Recurrence::kGruReset, 0);
      const Stage update = stage_of(Recurrence::kGruUpdate, Recurrence::kGruReset);
      const View gated = builder_.allocate(shape, layout_of(shape, "ccp", false), hidden_.quant, /*in_ddr=*/true);
      for (int64_t step = 0; step < steps_; ++step) {
        emit(reset, before(step), gated, step, 1);
        emit(update, gated, hidden_at(step), step, 1);
      }
      return;
    }

    // Threads can share a step only if it is a command of its own. That is not worth starting for a small one, nor if
    // there are sequences enough to share instead.
    constexpr int64_t kMostUnitsUnshared = 64;
    constexpr int64_t kSequencesToShare = 4;
    const bool runs_on = units_ <= kMostUnitsUnshared || batch_ % kSequencesToShare == 0;
    const Stage stage = stage_of(is_lstm_ ? Recurrence::kLstm : Recurrence::kGru, 0);
    for (int64_t step = 0, count = 1; step < steps_; step += count) {
      count = runs_on && step > 0 ? steps_ - step : 1;  // the first step's input has a scale of its own
      emit(stage, before(step), hidden_at(reverses_ ? step + count - 1 : step), step, count);
    }
  }

  const LoweringContext& context_;
  ProgramBuilder& builder_ = context_.builder;
  const int64_t direction_;
  const bool reverses_;
  const bool is_lstm_ = context_.node.op == Op::kLSTM;
  const int64_t gate_count_ = is_lstm_ ? Recurrence::kLstm : Recurrence::kGru;
  const int64_t steps_ = context_.value(kX).shape[0];
  const int64_t batch_ = context_.value(kX).shape[1];
  const int64_t units_ = context_.value(kOwnWeights).shape[2];
  // Each direction has those of the input's weights, and then those of its own.
  const std::vector<float> biases_ =
      context_.has(kBiases) ? context_.reals(kBiases) : std::vector<float>(2 * (direction_ + 1) * gate_count_ * units_);
  Recurrence command_{};
  wire::Address gates_{};
  View state_;
  View hidden_;
};

// Shape inference does not check these, and ONNX Runtime has run the node only if there were samples.
void require_recurrent_shapes(const LoweringContext& context, int64_t directions) {
  const Shape& input = context.value(Sweep::kX).shape;
  const Shape& own = context.value(Sweep::kOwnWeights).shape;
  if (input.size() != 3 || own.size() != 3) refuse("its input or its weights do not have 3 dimensions");
  const int64_t rows = own[2] * (context.node.op == Op::kLSTM ? Recurrence::kLstm : Recurrence::kGru);
  const std::pair<size_t, Shape> shapes[] = {{Sweep::kInputWeights, {directions, rows, input[2]}},
                                             {Sweep::kOwnWeights, {directions, rows, own[2]}},
                                             {Sweep::kBiases, {directions, 2 * rows}},
                                             {Sweep::kFirstHidden, {directions, input[1], own[2]}},
                                             {Sweep::kFirstCell, {directions, input[1], own[2]}}};
  for (const auto& [position, shape] : shapes) {
    if (context.has(position) && context.value(position).shape != shape)
      refuse("its input '{}' is not {}", context.value(position).name, to_string(shape));
  }
}

}  // namespace

std::vector<View> lower_recurrent(const LoweringContext& context) {
  context.require_float("computes on");
  const Node& node = context.node;
  const std::string direction = context.attributes.text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  if (directions == 1 && direction != "forward" && direction != "reverse") refuse("its direction is '{}'", direction);
  require_recurrent_shapes(context, directions);
  if (context.has(Sweep::kPeepholes) && !is_all(context.graph, *node.input(Sweep::kPeepholes), 0))
    refuse("it has peepholes");
  const std::optional<Shape> lengths = integers_at(context.graph, node, Sweep::kLengths);
  if (!lengths || std::ranges::count(*lengths, context.value(Sweep::kX).shape[0]) != std::ssize(*lengths))
    refuse("its sequence_lens may end a sequence early");

  constexpr size_t kOutputs = 3;
  std::vector<View> parts[kOutputs];
  for (int64_t i = 0; i < directions; ++i) {
    const Sweep sweep(context, i, i == 1 || direction == "reverse");
    for (size_t position = 0; position < kOutputs; ++position) {
      if (const std::optional<ValueId> id = node.output(position))
        parts[position].push_back(
            requantised(context.builder, sweep.output(position), quant_of(context.graph.values[*id])));
    }
  }
  std::vector<View> results(kOutputs);
  for (size_t position = 0; position < kOutputs; ++position) {
    if (node.output(position)) results[position] = context.builder.joined(parts[position], position == 0 ? 1 : 0);
  }
  return results;
}

}  // namespace hexane::hvx
