#include "compiler/engines/hvx/lowering/integers.h"

#include <bit>

namespace hexane::hvx {
namespace {

using wire::IntegerArithmetic;

IntegerRange range_at(const LoweringContext& context, size_t position) {
  return context.integer_ranges[*context.node.input(position)];
}

bool has_word_output(const LoweringContext& context) {
  return context.integer_ranges[*context.node.output(0)].fits_word();
}

IntegerTerm term_at(const LoweringContext& context, size_t position) {
  const IntegerRange range = range_at(context, position);
  if (!context.value(position).constant || range.low != range.high) return context.input(position);
  return static_cast<int32_t>(std::clamp<double>(range.low, INT32_MIN, INT32_MAX));
}

// An int32 wraps at 32 bits, as the kernels do. An int64 must never get that far.
void require_exact_words(const LoweringContext& context, std::initializer_list<size_t> inputs) {
  for (const size_t position : inputs) {
    if (!range_at(context, position).fits_word())
      refuse("its input '{}' may not fit 32 bits", context.value(position).name);
  }
  if (!has_word_output(context)) refuse("its result may not fit 32 bits");
}

// A Cast of an int64 to an int32 wraps, but the engine saturates. Such a value may only be moved, or be an index.
void refuse_narrowed_inputs(const LoweringContext& context) {
  for (const ValueId id : context.node.inputs) {
    const Value& value = context.graph.values[id];
    if (!value.constant && context.builder.result().views.at(id).saturated && context.integer_ranges[id].fits_word())
      refuse("its input '{}' may not fit 32 bits", value.name);
  }
}

// A saturated integer compares rightly with one that is short of both ends.
View compared_integers(const LoweringContext& context) {
  const IntegerRange a = range_at(context, 0);
  const IntegerRange b = range_at(context, 1);
  if (!(a.fits_word() && b.fits_word()) && std::min(a.reach(), b.reach()) >= INT32_MAX)
    refuse("it compares integers that may not fit 32 bits");
  const Node& node = context.node;
  const size_t first = node.is_any({Op::kLess, Op::kLessOrEqual}) ? 1 : 0;
  const auto operation = node.op == Op::kEqual                    ? IntegerArithmetic::kEqual
                         : node.is_any({Op::kGreater, Op::kLess}) ? IntegerArithmetic::kGreater
                                                                  : IntegerArithmetic::kGreaterOrEqual;
  return compute_integers(context.builder, operation, {term_at(context, first), term_at(context, 1 - first)},
                          {context.output().shape, kBoolQuant});
}

// Min, Max, Clip and Where. Choosing among saturated integers gives the saturated result.
View chosen_integers(const LoweringContext& context) {
  const Op op = context.node.op;
  const IntegerResult whole{context.output().shape};
  View result = context.input(0);
  if (op == Op::kWhere) {
    result = compute_integers(context.builder, IntegerArithmetic::kSelect,
                              {term_at(context, 1), term_at(context, 2), result}, whole);
  }
  IntegerTerm so_far = op == Op::kWhere ? result : term_at(context, 0);
  for (size_t i = 1; op != Op::kWhere && i < (op == Op::kClip ? 3 : context.node.inputs.size()); ++i) {
    if (!context.has(i)) continue;
    const bool raises = op == Op::kMax || (op == Op::kClip && i == 1);
    so_far = result =
        compute_integers(context.builder, raises ? IntegerArithmetic::kLarger : IntegerArithmetic::kSmaller,
                         {so_far, term_at(context, i)}, whole);
  }
  result.saturated = !has_word_output(context);
  return result;
}

View divided_integers(const LoweringContext& context) {
  IntegerArithmetic command{};
  command.operation = context.node.op == Op::kDiv                  ? IntegerArithmetic::kQuotient
                      : context.attributes.integer("fmod", 0) != 0 ? IntegerArithmetic::kRemainder
                                                                   : IntegerArithmetic::kModulo;
  command.dividend_bits = std::bit_width(static_cast<uint32_t>(range_at(context, 0).reach()) | 1);
  return compute_integers(context.builder, command, {term_at(context, 0), term_at(context, 1)},
                          {context.output().shape});
}

// Exporters write `(index / width).int()` with floats, which no encoding holds exactly. If the node's input is such a
// quotient, this finds it from the integers. Floats give the same while both numbers are under 2^23.
std::optional<View> whole_quotient(const LoweringContext& context) {
  constexpr double kLimit = 1 << 23;
  const Graph& graph = context.graph;
  ValueId id = context.node.inputs[0];
  const auto step_back = [&](Op op) -> const Node* {
    const auto found = std::ranges::find(graph.nodes, id, [](const Node& node) { return node.outputs[0]; });
    if (found == graph.nodes.end() || found->op != op || found->relu || graph.values[id].qdq) return nullptr;
    id = found->inputs[0];
    return &*found;
  };
  const bool floors = step_back(Op::kFloor) != nullptr;
  const Node* division = step_back(Op::kDiv);
  const float divisor = division != nullptr ? scalar_of(graph, division->inputs[1]).value_or(0) : 1;
  if (step_back(Op::kCast) == nullptr || !is_index_type(graph.values[id].type)) return std::nullopt;
  const IntegerRange range = context.integer_ranges[id];
  const auto view = context.builder.result().views.find(id);
  if (view == context.builder.result().views.end() || view->second.saturated || range.reach() >= kLimit ||
      (floors && range.low < 0) || !(divisor >= 1 && divisor < kLimit) || divisor != std::trunc(divisor))
    return std::nullopt;
  return compute_integers(context.builder, IntegerArithmetic::kQuotient, {view->second, static_cast<int32_t>(divisor)},
                          {context.output().shape});
}

// Truncating is taking the high byte, in steps of 1/256. What is outside the type, which ONNX leaves open, saturates.
View truncated_to_bytes(ProgramBuilder& builder, const View& view) {
  View fine = requantised(builder, view, {0x1p-8F, 0, 2});
  const MatrixLayout layout = builder.own_layout(fine).value_or(default_layout(fine.shape));
  fine = builder.arrange(fine, layout);
  const View result = builder.allocate(fine.shape, layout, kBoolQuant);
  const wire::Planes from = builder.planes(fine, 1);
  const wire::Operand to = builder.operand(result);
  builder.emit(wire::Copy{from.start,
                          to.start,
                          layout.vectors() * wire::kVectorBytes,
                          0,
                          {{{layout.lines(), from.pitch * wire::kVectorBytes, to.pitch}}}});
  return result;
}

}  // namespace

wire::Integers integers_in(const ProgramBuilder& builder, const View& view) {
  const wire::Operand lines = builder.operand(view);
  return {lines.start, lines.pitch, lines.high, static_cast<uint32_t>(view.quant.bytes), view.quant.zero_point};
}

View compute_integers(ProgramBuilder& builder, IntegerArithmetic command, const std::vector<IntegerTerm>& terms,
                      const IntegerResult& result) {
  std::optional<MatrixLayout> found = result.layout;
  std::map<size_t, View> views;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (const int32_t* number = std::get_if<int32_t>(&terms[i])) {
      command.operands[i].zero_point = static_cast<int32_t>(-int64_t{*number});
      continue;
    }
    const View& view = views[i] = builder.broadcast(std::get<View>(terms[i]), result.shape);
    if (!found) found = builder.own_layout(view);
  }
  const MatrixLayout layout = found.value_or(flat_layout(result.shape));
  for (const auto& [i, view] : views) command.operands[i] = integers_in(builder, builder.arrange(view, layout));
  const View output = builder.allocate(result.shape, layout, result.quant);
  command.output = integers_in(builder, output);
  command.lines = layout.lines();
  command.vectors = layout.vectors();
  builder.emit(command);
  return output;
}

View rescaled(ProgramBuilder& builder, const View& view, QuantParams quant, std::optional<MatrixLayout> layout) {
  const IntegerResult result{view.shape, quant, std::move(layout)};
  if (view.quant.scale == quant.scale)
    return compute_integers(builder, IntegerArithmetic::kMultiplyAdd, {view, 1}, result);
  IntegerArithmetic command{};
  command.operation = IntegerArithmetic::kScale;
  command.factor = to_factor(double{view.quant.scale} / quant.scale);
  return compute_integers(builder, command, {view}, result);
}

// Zipping the four byte planes, as if they were rows, makes whole words.
wire::Address index_list(ProgramBuilder& builder, const View& indices, int64_t limit) {
  if (const std::optional<wire::Address> from_host = builder.indices(indices, limit)) return *from_host;
  const MatrixLayout flat = flat_layout(indices.shape);
  const wire::Operand bytes = builder.operand(builder.arrange(requantised(builder, indices, kWordQuant), flat));
  const MatrixLayout zipped{flat.strides, true};
  const wire::Planes list = builder.planes(builder.allocate(indices.shape, zipped, kBoolQuant, /*in_ddr=*/true));
  builder.emit(
      wire::Zip{{bytes.start, bytes.high / wire::kVectorBytes}, list, wire::kPlaneChannels, zipped.vectors(), 0});
  return list.start;
}

View lower_integer_arithmetic(const LoweringContext& context) {
  const Node& node = context.node;
  refuse_narrowed_inputs(context);
  if (node.is(Trait::kGivesBools)) return compared_integers(context);
  if (node.is_any({Op::kMax, Op::kMin, Op::kClip, Op::kWhere})) return chosen_integers(context);
  const auto multiply_add = [&](const IntegerTerm& a, const IntegerTerm& b, const IntegerTerm& c) {
    return compute_integers(context.builder, IntegerArithmetic::kMultiplyAdd, {a, b, c}, {context.output().shape});
  };
  const auto at_least = [&](const View& view, const IntegerTerm& floor) {
    return compute_integers(context.builder, IntegerArithmetic::kLarger, {view, floor}, {view.shape});
  };
  if (node.is_any({Op::kNeg, Op::kAbs})) {
    require_exact_words(context, {0});
    const View negated = multiply_add(context.input(0), -1, 0);
    return node.op == Op::kNeg ? negated : at_least(negated, context.input(0));
  }
  require_exact_words(context, {0, 1});
  if (node.is_any({Op::kDiv, Op::kMod})) return divided_integers(context);
  if (node.op == Op::kMul) return multiply_add(term_at(context, 0), term_at(context, 1), 0);
  const View sum = multiply_add(term_at(context, 1), node.op == Op::kSub ? -1 : 1, term_at(context, 0));
  return node.relu ? at_least(sum, 0) : sum;
}

View lower_integer_cast(const LoweringContext& context) {
  ProgramBuilder& builder = context.builder;
  View view = context.input(0);
  const TypeInfo& from = info(context.value(0).type);
  const TypeInfo& to = info(context.output().type);
  if (from.type == DataType::kFloat32 && to.type == DataType::kUint8) return truncated_to_bytes(builder, view);
  if (from.type == DataType::kFloat32 && is_index_type(to.type)) {
    if (const std::optional<View> quotient = whole_quotient(context)) return *quotient;
  }
  if (from.kind != 'f' && view.saturated && builder.is_unplaced(view)) {
    view.quant = kWordQuant;
    view.saturated = !range_at(context, 0).fits_word();
  }
  const bool is_held = from.kind != 'f' && (!view.saturated || view.quant == kWordQuant);
  if (is_held && is_index_type(to.type)) return view;
  if (!is_held || view.saturated || to.type != DataType::kUint8)
    refuse("the hvx engine does not cast this {} to {}", from.name, to.name);
  const IntegerRange range = range_at(context, 0);
  if (range.low >= 0 && range.high <= UINT8_MAX) return requantised(builder, view, kBoolQuant);
  return compute_integers(builder, IntegerArithmetic::kModulo, {view, UINT8_MAX + 1}, {view.shape, kBoolQuant});
}

View lower_cumsum(const LoweringContext& context) {
  ProgramBuilder& builder = context.builder;
  const size_t axis = context.axis(context.integers(1).at(0));
  const View input = context.input(0);
  if (is_index_type(context.value(0).type)) {
    refuse_narrowed_inputs(context);
    require_exact_words(context, {0});
  } else {
    context.require_float("sums");
    if (const int64_t most = (INT32_MAX / 2) / input.quant.reach(); input.shape[axis] > most)
      refuse("it sums {} values; the limit for its input's encoding is {}", input.shape[axis], most);
  }
  const MatrixLayout layout = rows_layout(input.shape, axis);
  const wire::Integers rows = integers_in(builder, builder.arrange(input, layout));
  const View result = builder.allocate(input.shape, layout, context.quant());
  builder.emit(wire::CumSum{.input = rows,
                            .output = integers_in(builder, result),
                            .factor = to_factor(double{input.quant.scale} / result.quant.scale),
                            .lines = layout.lines(),
                            .vectors = layout.vectors(),
                            .excludes = context.attributes.integer("exclusive", 0) != 0,
                            .reverses = context.attributes.integer("reverse", 0) != 0});
  return result;
}

}  // namespace hexane::hvx
