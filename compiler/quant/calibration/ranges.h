#pragma once

#include <map>

#include "compiler/quant/calibration/clamp_range.h"
#include "compiler/transforms/passes.h"

namespace hexane {

// The noise that a 16-bit value may have for the sake of headroom, relative to its typical size.
struct HarmlessNoise {
  double usual;
  std::map<std::string, double> by_name = {};

  double of(const Value& value) const { return by_name.contains(value.name) ? by_name.at(value.name) : usual; }
};

// The best encodings for the activations of one method, at either width.
class Ranges {
 public:
  // Softens the masks in the graph, which must outlive this, as must the hints.
  Ranges(Graph& graph, const QuantHints& hints, const Statistics& statistics, HarmlessNoise harmless);

  void set_harmless(HarmlessNoise harmless);

  const Graph& graph() const { return graph_; }
  const QuantHints& hints() const { return hints_; }
  const Flow& flow() const { return flow_; }

  // Whether no activation of the node has NaNs, or infinities or masks that are felt. Only such values have encodings.
  bool is_finite(const Node& node) const;
  bool is_finite(ValueId id) const { return is_finite_.at(flow_.leader[id]); }

  const Encoding& encoding(ValueId id, int bits) const { return choice(id, bits).encoding; }
  double relative_noise(ValueId id, int bits) const { return choice(id, bits).relative_noise; }
  Interval felt(ValueId id, int bits) const { return felt_.at(bits).intervals[flow_.leader[id]]; }

 private:
  struct Choice {
    Encoding encoding;
    double relative_noise;
  };
  bool stays_finite(ValueId id, bool may_hold_mask) const;
  const Choice& choice(ValueId id, int bits) const;
  Choice choose(ValueId leader, int bits) const;
  Distribution distribution(ValueId leader, int bits) const;
  Interval limits(ValueId leader, int bits, Interval seen) const;
  Encoding sampled_encoding(ValueId leader, const Distribution& seen, int bits) const;

  const Graph& graph_;
  const QuantHints& hints_;
  const Statistics& statistics_;
  HarmlessNoise harmless_;
  Flow flow_;
  std::vector<Bounds> bounds_;
  std::map<ValueId, Interval> chain_reach_;  // first, so that the curves that it traces are gone before these
  std::map<ValueId, Curve> curves_;
  std::map<int, Felt> felt_;
  std::vector<Interval> rooms_;
  std::vector<bool> is_multiplied_;
  std::vector<bool> is_result_;
  std::vector<bool> is_normalised_;
  std::vector<bool> keeps_sign_;
  std::map<ValueId, bool> is_finite_;  // by leader
  mutable std::map<std::pair<ValueId, int>, Choice> choices_;
};

// The same steps, stored without a sign.
Encoding as_unsigned(Encoding encoding);

// The first activation whose range follows neither from constants nor from the model's own encodings.
std::optional<ValueId> first_to_calibrate(const Graph& graph);

}  // namespace hexane
