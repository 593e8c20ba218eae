// Arithmetic, comparisons and choices between tensors, with broadcasting.
#include <cmath>
#include <ranges>

#include "compiler/engines/hvx/lowering/integers.h"
#include "compiler/ir/qdq.h"

namespace hexane::hvx {
namespace {

using wire::Affine;
using wire::Arithmetic;
using wire::Operand;

// A broadcast along all the rows or all the columns of the layout costs nothing. Any other is made in memory.
Operand broadcast_operand(ProgramBuilder& builder, const View& view, const MatrixLayout& layout) {
  const std::optional<Pairs> pairs = paired(view.strides, layout.strides);
  if (!pairs) return builder.operand(builder.arrange(view, layout));
  const auto repeats_along = [&](int64_t Stride::* side) {
    return std::ranges::all_of(*pairs,
                               [&](const auto& pair) { return pair.second.*side == 0 || pair.first.repeats(); });
  };
  const bool one_row = repeats_along(&Stride::row) && layout.rows() > 1;
  const bool one_column = repeats_along(&Stride::column) && (layout.columns() > 1 || builder.is_constant(view));

  View kept = view;
  MatrixLayout smaller{{}, layout.zipped, one_column && builder.is_constant(view)};
  kept.strides.clear();
  for (const auto& [source, target] : *pairs) {
    if (target.row != 0 ? one_row : one_column) continue;
    kept.strides.push_back(source);
    smaller.strides.push_back(target);
  }
  if (one_row && !one_column && layout.zipped) {
    kept.strides.push_back({wire::kPlaneChannels});
    smaller.strides.push_back({wire::kPlaneChannels, 1});
  }
  kept.shape = {1};
  for (const Stride& stride : kept.strides) kept.shape[0] *= stride.size;
  kept.strides = simplified(kept.strides);
  smaller.strides = simplified(smaller.strides);

  Operand operand = builder.operand(builder.arrange(kept, smaller));
  if (one_row) operand.pitch = 0;
  if (one_column) operand.repeat = layout.zipped && !one_row ? Operand::kWord : Operand::kByte;
  return operand;
}

int32_t to_weight(double fraction) {
  return static_cast<int32_t>(std::clamp<double>(std::round(std::ldexp(fraction, 31)), -INT32_MAX, INT32_MAX));
}

// A term of an operation: a tensor, perhaps negated.
struct Term {
  View view;
  double sign = 1;
};

class Combination {
 public:
  // The result is laid out like the first operand that is not broadcast, if a kernel can use its layout.
  Combination(ProgramBuilder& builder, const std::vector<Term>& terms, const Shape& shape, QuantParams quant, int floor)
      : builder_(builder), terms_(terms) {
    std::optional<MatrixLayout> found;
    for (Term& term : terms_) {
      term.view = builder.broadcast(term.view, shape);
      if (!found) found = builder.own_layout(term.view);
    }
    const MatrixLayout layout = found.value_or(default_layout(shape));
    for (size_t i = 0; i < std::size(command_.operands); ++i) {
      command_.operands[i] =
          i < terms_.size() ? broadcast_operand(builder, terms_[i].view, layout) : command_.operands[0];
    }
    result_ = builder.allocate(shape, layout, quant);
    command_.output = builder.operand(result_);
    command_.lines = layout.lines();
    command_.vectors = layout.vectors();
    command_.floor = floor;
  }

  // For operations that need their first two operands on a common scale, with a bit to spare for their sum.
  View on_common_scale(Arithmetic::Operation operation) {
    if (operation == Arithmetic::kSum && (emit_narrow_sum() || emit_affine(false))) return result_;
    const size_t count = std::min<size_t>(terms_.size(), 2);
    const double common = 2 * std::max(std::abs(unit(0)), std::abs(unit(count - 1)));
    for (size_t i = 0; i < count; ++i) command_.weights[i] = to_weight(unit(i) / common);
    if (operation == Arithmetic::kSelect) command_.weights[2] = INT32_MAX;
    return emit(operation, operation >= Arithmetic::kGreater ? 1 : common);
  }

  View product(Arithmetic::Operation operation) {
    if (operation == Arithmetic::kMultiplyAdd && emit_affine(true)) return result_;
    const double finest = std::ldexp(unit(0) * unit(1), 31);
    const double common = terms_.size() > 2 ? std::max(finest, 2 * unit(2)) : finest;
    command_.weights[0] = to_weight(finest / common);
    command_.weights[1] = INT32_MAX;
    command_.weights[2] = terms_.size() > 2 ? to_weight(unit(2) / common) : 0;
    return emit(operation, common);
  }

  View quotient() {
    constexpr int kSpareBits = 8;  // below a step of the result
    const double ratio = unit(0) / unit(1);
    const int bits = std::ilogb(ratio / result_.quant.scale) + kSpareBits;
    command_.weights[0] = command_.weights[1] = INT32_MAX;
    command_.exponent = bits - 29;
    return emit(Arithmetic::kDivide, std::ldexp(ratio, -bits));
  }

 private:
  // The real value of one unit of an operand, once the kernel has shifted it up by its headroom.
  double unit(size_t i) const {
    return std::ldexp(terms_[i].sign * terms_[i].view.quant.scale, -Arithmetic::headroom(command_.operands[i]));
  }

  View emit(Arithmetic::Operation operation, double unit) {
    command_.operation = operation;
    command_.factor = to_factor(unit / result_.quant.scale);
    builder_.emit(command_);
    return result_;
  }

  // 8-bit tensors that are not broadcast have a faster kernel, Add, which keeps to 16-bit lanes.
  bool emit_narrow_sum() {
    const auto ratio = [&](const Term& term) { return term.sign * term.view.quant.scale / result_.quant.scale; };
    const double largest = std::max(std::abs(ratio(terms_.front())), std::abs(ratio(terms_.back())));
    const auto is_plain = [&](const Operand& operand) {
      return operand.high == 0 && operand.repeat == Operand::kNone && operand.pitch == command_.output.pitch;
    };
    constexpr double kLargestRatio = 8;  // beyond it, the weights' 15 bits are too few
    if (largest > kLargestRatio || !is_plain(command_.output) || !std::ranges::all_of(command_.operands, is_plain))
      return false;

    wire::Add add{
        .terms = {},
        .output = command_.output.start,
        .vectors = command_.lines * command_.vectors,
        .shift = wire::Add::kMaxShift,
        .range = {static_cast<uint8_t>(result_.quant.zero_point), static_cast<uint8_t>(command_.floor), UINT8_MAX}};
    while (std::ldexp(largest, add.shift + 1) > INT16_MAX) --add.shift;
    for (size_t i = 0; i < std::size(add.terms); ++i) {
      const double weight = i < terms_.size() ? std::round(std::ldexp(ratio(terms_[i]), add.shift + 1)) : 0;
      add.terms[i] = {.start = command_.operands[i].start,
                      .zero_point = static_cast<uint8_t>(command_.operands[i].zero_point),
                      .weight = static_cast<int16_t>(weight)};
    }
    builder_.emit(add);
    return true;
  }

  // A sum, or a product with a gain for each line, has a faster kernel, Affine, unless the scales are far apart.
  bool emit_affine(bool is_product) {
    constexpr int kFewestFractionBits = 6;
    const auto repeats = [&](size_t i) { return command_.operands[i].repeat != Operand::kNone; };
    const size_t input = repeats(0) && terms_.size() > 1 ? 1 : 0;
    const size_t other = 1 - input;
    if (repeats(input) || (is_product && !repeats(other))) return false;
    const size_t term = is_product ? 2 : other;
    const auto step = [&](size_t i) {
      return terms_[i].sign * terms_[i].view.quant.scale / Affine::magnification(command_.operands[i]);
    };

    // In steps of the output, for 2^16 of an operand.
    const auto weight = [&](size_t i) { return i < terms_.size() ? std::ldexp(step(i) / result_.quant.scale, 16) : 0; };
    const double weights[] = {is_product ? 0 : weight(input), weight(term),
                              is_product ? std::ldexp(weight(input) * step(other), 16) : 0};
    const double total = std::abs(weights[0]) + std::abs(weights[1]) + std::abs(weights[2]);
    const int bits = std::min<int>(29 - std::ilogb(total + 1), Affine::kMaxFractionBits);
    if (bits < kFewestFractionBits) return false;

    Affine affine{.operands = {command_.operands[input], command_.operands[term < terms_.size() ? term : input],
                               command_.operands[is_product ? other : input]},
                  .output = command_.output,
                  .weights = {},
                  .fraction_bits = static_cast<uint32_t>(bits),
                  .lines = command_.lines,
                  .vectors = command_.vectors,
                  .floor = command_.floor};
    std::ranges::transform(weights, affine.weights, [&](double w) { return std::lround(std::ldexp(w, bits)); });
    auto& [a, b, c] = affine.operands;
    builder_.emit(with_long_lines(affine, {&a, &b, &c, &affine.output}));
    return true;
  }

  ProgramBuilder& builder_;
  std::vector<Term> terms_;
  Arithmetic command_{};
  View result_;
};

void require_floats_or_bools(const LoweringContext& context) {
  for (const ValueId id : context.node.inputs) {
    const Value& value = context.graph.values[id];
    if (value.type != DataType::kFloat32 && value.type != DataType::kBool)
      refuse("it computes on {}", info(value.type).name);
  }
}

// Refuses a constant whose small elements are too coarse in 16 bits, if the error would show in the result.
void require_fine_constant(const LoweringContext& context, size_t side, Arithmetic::Operation operation) {
  constexpr double kRelative = 1.0 / 256;
  constexpr double kOfTheRange = 1.0 / 1024;
  const double step = context.input(side).quant.scale;
  const QuantParams other = context.input(1 - side).quant;
  const double reach = other.scale * other.reach();
  const auto effect = [&](double c) {
    return operation == Arithmetic::kSum ? c : operation == Arithmetic::kDivide ? reach / c : reach * c;
  };
  for (const double exact : context.value(side).constant->values<float>()) {
    const double rounded = std::rint(exact / step) * step;
    if (std::abs(rounded - exact) > kRelative * std::abs(exact) &&
        std::abs(effect(rounded) - effect(exact)) > kOfTheRange * context.quant().scale * context.quant().largest())
      refuse("the elements of its constant '{}' differ too much in size for 16 bits", context.value(side).name);
  }
}

// A constant that is compared with a tensor. It goes on that tensor's steps, so that ties stay ties.
View threshold(const LoweringContext& context, size_t side) {
  constexpr int kFiner = 128;
  const QuantParams other = context.input(1 - side).quant;
  const auto is_held = [&](float x) {
    const float step = std::rint(x / other.scale) + static_cast<float>(other.zero_point);
    return step >= 0 && step <= static_cast<float>(other.largest());
  };
  if (other.bytes != 1 && !std::ranges::all_of(context.value(side).constant->values<float>(), is_held))
    refuse("its constant '{}' is outside the range of what it is compared with", context.value(side).name);
  return requantised(
      context.builder, context.input(side),
      other.bytes == 1 ? QuantParams{other.scale / kFiner, (other.zero_point + kFiner) * kFiner, 2} : other);
}

View operand_of(const LoweringContext& context, size_t side, Arithmetic::Operation operation) {
  if (!context.value(side).constant) return context.input(side);
  if (operation == Arithmetic::kLarger || operation == Arithmetic::kSmaller) return context.input_as_output(side);
  if (context.value(side).type != DataType::kFloat32) return context.input(side);
  if (operation >= Arithmetic::kGreater) return threshold(context, side);
  // A dividend's error is only scaled, as the result is.
  if (operation != Arithmetic::kDivide || side == 1) require_fine_constant(context, side, operation);
  return context.input(side);
}

// Whether both inputs hold elements of one tensor in the same steps, as in the peak test x == MaxPool(x). Elements that
// are equal then stay so, and the quantiser sees what the further ties cost.
bool compares_copies(const LoweringContext& context) {
  const std::span earlier(context.graph.nodes.data(), &context.node);
  const auto origin = [&](ValueId id) {
    for (const Node& node : earlier | std::views::reverse) {
      if (!node.is(Trait::kSelects) || node.relu || std::ranges::count(node.outputs, id) == 0) continue;
      if (quant_of(context.graph.values[node.inputs[0]]) == quant_of(context.graph.values[id])) id = node.inputs[0];
    }
    return id;
  };
  return origin(context.node.inputs[0]) == origin(context.node.inputs[1]);
}

// For a QuantizeLinear or DequantizeLinear: its scale and zero point, and those that read the same bytes as integers.
std::pair<QuantParams, QuantParams> quantiser_params(const LoweringContext& context, const Value& stored) {
  const std::optional<Encoding> steps = qdq_of(context.graph, context.node, stored.type);
  if (!steps || steps->is_signed) refuse("its encoding is not one constant scale, for 8 or 16 bits");
  const int bytes = steps->bits / 8;
  return {{steps->scale(), steps->zero_point, bytes},
          {1, info(stored.type).kind == 'i' ? 1 << (steps->bits - 1) : 0, bytes}};
}

// Stores the tensor with one scale and zero point, and reads those bytes with another.
View reinterpreted(ProgramBuilder& builder, View view, QuantParams held, QuantParams read) {
  if (builder.is_unplaced(view)) {
    view.quant = held;
    view = builder.arrange(view, default_layout(view.shape));
  }
  view = requantised(builder, view, held);
  view.quant = read;
  view.saturated = false;
  return view;
}

}  // namespace

View requantised(ProgramBuilder& builder, const View& view, QuantParams quant, bool relu) {
  if (view.quant == quant && !relu) return view;
  if (builder.is_constant(view) && !relu) {
    View result = view;
    result.quant = quant;
    return result;
  }
  if (std::max(view.quant.bytes, quant.bytes) == kWordQuant.bytes) {
    if (relu) refuse("it computes on integers");
    return rescaled(builder, view, quant);
  }
  return Combination(builder, {{view}}, view.shape, quant, relu ? quant.zero_point : 0)
      .on_common_scale(Arithmetic::kSum);
}

View multiply_add(ProgramBuilder& builder, const View& a, const View& b, const std::optional<View>& c,
                  QuantParams quant) {
  std::vector<Term> terms{{a}, {b}};
  if (c) terms.push_back({*c});
  return Combination(builder, terms, a.shape, quant, 0).product(Arithmetic::kMultiplyAdd);
}

View lower_arithmetic(const LoweringContext& context) {
  using enum Arithmetic::Operation;
  struct Rule {
    Arithmetic::Operation operation;
    double first = 1;
    double second = 1;
  };
  static const std::map<Op, Rule> rules = {{Op::kAdd, {kSum}},
                                           {Op::kSub, {kSum, 1, -1}},
                                           {Op::kMax, {kLarger}},
                                           {Op::kMin, {kSmaller}},
                                           {Op::kOr, {kLarger}},
                                           {Op::kAnd, {kSmaller}},
                                           {Op::kXor, {kDiffer}},
                                           {Op::kEqual, {kEqual}},
                                           {Op::kGreater, {kGreater}},
                                           {Op::kGreaterOrEqual, {kGreaterOrEqual}},
                                           {Op::kLess, {kGreater, -1, -1}},
                                           {Op::kLessOrEqual, {kGreaterOrEqual, -1, -1}},
                                           {Op::kMul, {kMultiplyAdd}},
                                           {Op::kPRelu, {kLeak}},
                                           {Op::kDiv, {kDivide}}};
  const Rule& rule = rules.at(context.node.op);
  require_floats_or_bools(context);
  if (context.node.inputs.size() != 2) refuse("it has {} inputs, not 2", context.node.inputs.size());
  if (rule.operation == kEqual && context.value(0).type != DataType::kBool && !compares_copies(context))
    refuse("rounding would make unequal values equal");

  std::vector<Term> terms{{operand_of(context, 0, rule.operation), rule.first},
                          {operand_of(context, 1, rule.operation), rule.second}};
  if (rule.operation == kLeak) terms.push_back(terms.front());
  Combination combination(context.builder, terms, context.output().shape, context.quant(), context.floor());
  if (rule.operation == kDivide) return combination.quotient();
  return rule.operation == kMultiplyAdd || rule.operation == kLeak ? combination.product(rule.operation)
                                                                   : combination.on_common_scale(rule.operation);
}

View lower_where(const LoweringContext& context) {
  require_floats_or_bools(context);
  const auto choice = [&](size_t i) {
    return context.value(i).constant ? context.input_as_output(i) : context.input(i);
  };
  return Combination(context.builder, {{choice(1)}, {choice(2)}, {context.input(0)}}, context.output().shape,
                     context.quant(), 0)
      .on_common_scale(Arithmetic::kSelect);
}

// The host converts inputs and outputs as it quantises them, so a cast at either end is free.
View lower_cast(const LoweringContext& context) {
  View view = context.input(0);
  const TypeInfo& from = info(context.value(0).type);
  const TypeInfo& to = info(context.output().type);
  if (to.kind != 'f') return lower_integer_cast(context);
  if (to.type == DataType::kFloat32 && from.type != to.type && context.builder.is_unplaced(view)) {
    view.quant = context.quant();
    view.saturated = false;
  }
  if (view.saturated || (view.quant == kWordQuant && to.type != DataType::kFloat32))
    refuse("the hvx engine does not cast this {} to {}", from.name, to.name);
  return view;
}

View lower_quantise(const LoweringContext& context) {
  const auto [steps, integers] = quantiser_params(context, context.output());
  return reinterpreted(context.builder, context.input(0), steps, integers);
}

View lower_dequantise(const LoweringContext& context) {
  const auto [steps, integers] = quantiser_params(context, context.value(0));
  const View input = context.input(0);
  if (input.saturated && !context.builder.is_unplaced(input)) refuse("its integers may not have fitted 16 bits");
  return reinterpreted(context.builder, input, integers, steps);
}

}  // namespace hexane::hvx
