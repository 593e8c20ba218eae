#include "runtime/session/warnings.h"

#include "runtime/base/element_types.h"
#include "runtime/base/text.h"
#include "runtime/package/plans.h"
#include "runtime/package/ranges.h"
#include "runtime/package/schema.h"

namespace hexane {
namespace {

using MaybeWarning = std::optional<Warning>;

// Inside a model, an 8-bit encoding gives up a few outliers on purpose.
constexpr double kHarmlessInnerShare = 0.05;

template <typename... Arguments>
Warning warning(Warning::Kind kind, const std::string& tensor, fmt::format_string<Arguments...> pattern,
                Arguments&&... arguments) {
  return {kind, tensor, formatted("'{}' {}", tensor, formatted(pattern, std::forward<Arguments>(arguments)...))};
}

std::string in_words(const ValueRange& range) { return formatted("{:.4g} to {:.4g}", range.low, range.high); }

// Some of a tensor's elements.
struct Portion {
  size_t count = 0;
  double share = 0;
  double energy = 0;  // of their amounts, as a share of the tensor's own
};

// The elements for which `amount_of` is not zero, after clamping. NaNs are left out.
Portion portion_of(const TensorView& tensor, const ValueRange& clamp, auto amount_of) {
  Portion result;
  double all = 0;
  with_type(tensor.type, [&]<typename T>(T) {
    for (const T element : tensor.values<T>()) {
      if (std::isnan(static_cast<double>(element))) continue;
      const double x = ValueRange{-1e100, 1e100}.clamp(clamp.clamp(static_cast<double>(element)));  // so squares add up
      const double amount = amount_of(x);
      result.count += amount != 0 ? 1 : 0;
      result.energy += amount * amount;
      all += x * x;
    }
  });
  if (result.count == 0) return result;
  return {result.count, static_cast<double>(result.count) / element_count(tensor.shape), result.energy / all};
}

// What clipping to a range would cut off. Values within a tenth of its span do no harm.
Portion excess(const TensorView& tensor, const ValueRange& range, const ValueRange& clamp = {}) {
  return portion_of(tensor, clamp, [&](double x) {
    const double beyond = std::abs(x - range.clamp(x));
    return beyond > range.span() / 10 ? beyond : 0;
  });
}

// Whether clipping alone brings the SQNR below 25 dB.
bool is_harmful(const Portion& cut_off) { return cut_off.energy > 1 / 316.0; }

MaybeWarning check_finite(const index::PortT& input, const InputUse& use, const Extent& extent) {
  const index::InputStatisticsT* seen = input.statistics.get();
  if (extent.nans > 0 && !(seen != nullptr && seen->has_nans))
    return warning(Warning::Kind::kNotFinite, input.name, "has {}", plural(extent.nans, "NaN"));
  // Without statistics, a mask's infinities are known by an encoding that saturates on purpose.
  const bool is_usual =
      seen != nullptr ? seen->has_infinities : use.encoded != nullptr && std::isfinite(clamp_range(*use.encoded).low);
  if (extent.infinities == 0 || is_usual) return std::nullopt;
  return warning(Warning::Kind::kNotFinite, input.name, "has {}", plural(extent.infinities, "infinite value"));
}

bool is_too_large(const index::PortT& input, const InputUse& use, const ValueRange& usual, const TensorView& tensor) {
  if (use.encoded != nullptr &&
      is_harmful(excess(tensor, usual.hull(encoded_range(*use.encoded)), clamp_range(*use.encoded))))
    return true;
  // Where nothing is clipped, only another scale is a fault.
  const ValueRange range = usual.hull({0, 0});
  return input.statistics && !input.statistics->has_infinities && range.span() > 0 &&
         is_harmful(excess(tensor, {range.low - range.span(), range.high + range.span()}));
}

// A dark photograph is ordinary, and one that was divided by 255 is not. A signal that swings about zero, as sound
// does, is often quieter still. All zeros are a state's start, and one number may be anything.
bool is_too_small(const index::PortT& input, const ValueRange& usual, const Extent& extent) {
  const double peak = extent.finite.peak();
  const double ordinary_ratio = usual.low < -usual.high / 4 ? 200 : 64;
  constexpr double kBelowFaintest = 8;
  return peak > 0 && element_count(input.shape) > 1 && peak * ordinary_ratio < usual.peak() &&
         (!input.statistics || peak * kBelowFaintest < input.statistics->least_peak);
}

// Whether it fills 0..1 and no more, as an image does before it is normalised, where the samples went well below zero.
bool is_unnormalised(const index::PortT& input, const Extent& extent) {
  constexpr int64_t kFewestPixels = 100;  // fewer might lie there by chance
  return input.statistics && input.statistics->low < -0.25 && input.shape.size() >= 3 &&
         element_count(input.shape) >= kFewestPixels && extent.finite.low >= 0 && extent.finite.high <= 1 &&
         extent.finite.span() > 0.75;
}

MaybeWarning check_input(const index::PortT& input, const index::PlanT& plan, const TensorView& tensor) {
  const InputUse use = use_of(plan, input.name);
  const Extent extent = extent_of(tensor);
  if (MaybeWarning found = check_finite(input, use, extent)) return found;
  const std::optional<ValueRange> usual = calibrated_range(input, use);
  if (!usual || use.is_index || tensor.type == DataType::kBool) return std::nullopt;
  const auto unlike = [&](Warning::Kind kind, const char* relation) {
    return warning(kind, input.name, "is from {}, {} its calibrated range, {}; is it scaled as the samples were?",
                   in_words(extent.finite), relation, in_words(*usual));
  };
  if (is_too_large(input, use, *usual, tensor)) return unlike(Warning::Kind::kTooLarge, "far outside");
  if (is_too_small(input, *usual, extent)) return unlike(Warning::Kind::kTooSmall, "tiny beside");
  if (is_unnormalised(input, extent)) return unlike(Warning::Kind::kTooSmall, "as if not normalised to");
  return std::nullopt;
}

// The elements at an end of their encoding, unless that end is by design.
Portion saturated(const TensorView& tensor, const index::ValueT& value) {
  const ValueRange ends = encoded_range(value);
  const ValueRange natural = clamp_range(value);
  // Near enough to allow for a cast to float16, or for a value that was clipped and then scaled.
  const double tolerance = ends.span() / 1000;
  const double slack = std::max(tolerance, 2.0 * value.scales[0]);
  const auto is_by_design = [&](double end) {
    return std::abs(end) <= tolerance || std::abs(std::abs(end) - 1) <= slack;
  };
  const bool low_clips = !is_by_design(ends.low) && ends.low > natural.low + slack;
  const bool high_clips = !is_by_design(ends.high) && ends.high < natural.high - slack;
  return portion_of(tensor, {}, [&](double x) {
    return (low_clips && std::abs(x - ends.low) <= tolerance) || (high_clips && std::abs(x - ends.high) <= tolerance)
               ? x
               : 0;
  });
}

Warning clipped(const std::string& name, const Portion& found, const index::ValueT& value) {
  return warning(Warning::Kind::kClipped, name,
                 "has {} clipped to its calibrated range{}; calibrate with inputs like this one too",
                 plural(found.count, "value"), value.gains.empty() ? ", " + in_words(encoded_range(value)) : "");
}

// A state of integers is exact, but the floats that are made of it were calibrated on the samples' range.
MaybeWarning check_count(const index::PortT& state, const index::PlanT& plan, const TensorView& tensor) {
  const InputUse use = use_of(plan, state.name);
  const std::optional<ValueRange> usual = calibrated_range(state, use);
  if (!usual || use.is_index || !is_harmful(excess(tensor, *usual))) return std::nullopt;
  return warning(Warning::Kind::kTooLarge, state.name,
                 "has outgrown its calibrated range, {}; calibrate on sequences as long as this one", in_words(*usual));
}

class RunChecker {
 public:
  RunChecker(const index::TargetT& target, const index::PlanT& plan, const NamedTensors& tensors, bool knows_bounds)
      : target_(target), plan_(plan), tensors_(tensors), knows_bounds_(knows_bounds) {}

  MaybeWarning output(const index::PortT& port, size_t position) const {
    for (const auto& part : plan_.output_parts) {
      if (part->output != position) continue;
      if (MaybeWarning found = result(port.name, part->value->name)) return found;
    }
    return tensors_.contains(port.name) ? result(port.name, port.name) : std::nullopt;
  }

  // The first value that was spoilt on its way between the CPU and the NPU.
  MaybeWarning crossing() const {
    for (const auto& partition : plan_.partitions) {
      if (on_cpu(*partition)) continue;
      for (const uint32_t id : partition->inputs) {
        if (MaybeWarning found = entering(*partition->values[id])) return found;
      }
      for (const uint32_t id : partition->outputs) {
        if (MaybeWarning found = leaving(partition->values[id]->name)) return found;
      }
    }
    return std::nullopt;
  }

  MaybeWarning result(const std::string& port, const std::string& name) const {
    const TensorView& tensor = tensors_.at(name);
    if (info(tensor.type).kind != 'f') return std::nullopt;
    const Extent extent = extent_of(tensor);
    if (extent.nans > 0) return warning(Warning::Kind::kNotFinite, port, "has {}", plural(extent.nans, "NaN"));
    const ValueSource source = source_of(plan_, name);
    if (source.encoded == nullptr) {
      constexpr double kLargestFloat16 = 65504;
      if (!target_.needs_fp16 || (extent.infinities == 0 && extent.finite.peak() != kLargestFloat16))
        return std::nullopt;
      return warning(Warning::Kind::kClipped, port, "overflowed the NPU's float16; compile with an integer recipe");
    }
    const bool can_tell_clipping = (knows_bounds_ && source.encoded->name == name) || source.node == nullptr ||
                                   has_trait(*source.node, NodeTrait::kNoHiddenBounds);
    // A few pixels of a large map are no harm, but a classifier's best score is.
    constexpr double kHarmlessEnergy = 0.01;
    const Portion found = can_tell_clipping ? saturated(tensor, *source.encoded) : Portion();
    return found.energy > kHarmlessEnergy ? MaybeWarning(clipped(port, found, *source.encoded)) : std::nullopt;
  }

 private:
  MaybeWarning entering(const index::ValueT& value) const {
    if (!is_encoded(value) || source_of(plan_, value.name).node == nullptr) return std::nullopt;
    const TensorView& tensor = tensors_.at(value.name);
    if (const size_t nans = extent_of(tensor).nans; nans > 0)
      return warning(Warning::Kind::kNotFinite, value.name, "has {}", plural(nans, "NaN"));
    const Portion found = excess(tensor, encoded_range(value), clamp_range(value));
    const bool matters = is_harmful(found) && (value.bits > 8 || found.share > kHarmlessInnerShare);
    return matters ? MaybeWarning(clipped(value.name, found, value)) : std::nullopt;
  }

  MaybeWarning leaving(const std::string& name) const {
    const ValueSource source = source_of(plan_, name);
    if (source.encoded == nullptr || source.node == nullptr || !has_trait(*source.node, NodeTrait::kNoHiddenBounds))
      return std::nullopt;
    const Portion found = saturated(tensors_.at(name), *source.encoded);
    return found.share > kHarmlessInnerShare ? MaybeWarning(clipped(name, found, *source.encoded)) : std::nullopt;
  }

  const index::TargetT& target_;
  const index::PlanT& plan_;
  const NamedTensors& tensors_;
  bool knows_bounds_;  // the package records the outputs' clamp ranges
};

}  // namespace

const char* name_of(Warning::Kind kind) {
  constexpr const char* kNames[] = {"not_finite", "too_large", "too_small", "clipped"};
  return kNames[static_cast<size_t>(kind)];
}

std::vector<Warning> warnings_of(const index::MethodT& method, const index::TargetT& target, const index::PlanT& plan,
                                 const NamedTensors& tensors) {
  std::vector<Warning> warnings;
  const auto add = [&](MaybeWarning found) {
    if (!found || std::ranges::count(warnings, found->tensor, &Warning::tensor) > 0) return;
    found->message = one_line(found->message);  // apps log it
    warnings.push_back(std::move(*found));
  };
  for (const auto& input : method.inputs) {
    if (!input->camera) add(check_input(*input, plan, tensors.at(input->name)));
  }
  // A package that has the inputs' statistics has the outputs' clamp ranges too.
  const bool knows_bounds =
      std::ranges::any_of(method.inputs, [](const auto& input) { return input->statistics || input->camera; });
  const RunChecker checker(target, plan, tensors, knows_bounds);
  for (size_t i = 0; i < method.outputs.size(); ++i) add(checker.output(*method.outputs[i], i));
  for (const auto& state : method.states) {
    const index::PortT& input = *state->input;
    add(checker.result(input.name, state->output));
    if (info(spec_of(input).type).kind != 'f' && tensors.contains(input.name))
      add(check_count(input, plan, tensors.at(input.name)));
  }
  if (warnings.empty()) add(checker.crossing());
  return warnings;
}

}  // namespace hexane
