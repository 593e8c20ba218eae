// Chooses each activation's encoding from the calibration statistics.
#pragma once

#include <map>

#include "compiler/quant/analysis/parts.h"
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

  // Whether no activation of the node has NaNs, or infinities or masks within its clamp range. Only such values have
  // encodings.
  bool is_finite(const Node& node) const;
  bool is_finite(ValueId id) const { return is_finite_.at(flow_.group[id]); }

  const Encoding& encoding(ValueId id, int bits) const { return choice(id, bits).encoding; }
  double relative_noise(ValueId id, int bits) const { return choice(id, bits).relative_noise; }
  // A mean squared error in the value, as a share of its energy. Its rounding to 8 bits is the yardstick.
  double relative_error(ValueId id, double squared_error) const {
    const double scale = encoding(id, 8).scale();
    return squared_error / (scale * scale / 12) * relative_noise(id, 8);
  }
  Interval clamp_range(ValueId id, int bits) const { return clamps_.at(bits).intervals[flow_.group[id]]; }

 private:
  struct Choice {
    Encoding encoding;
    double relative_noise;
  };
  // What a shared-encoding group's readers need of its encoding.
  struct Uses {
    Interval minimum_range{0, 0};
    bool is_multiplied = false;  // a MatMul of two activations reads it
    bool is_result = false;      // its extremes are the answer, such as the top class or the score that a Softmax picks
    bool is_normalised = false;  // a norm reads it, or a sum of which it is a term
    bool keeps_sign = false;     // a Log, a root or a division depends on it, and may rely on its sign
  };

  std::vector<Uses> find_uses() const;
  std::map<ValueId, Interval> root_ranges() const;
  std::map<ValueId, Interval> find_chain_reach() const;
  bool stays_finite(ValueId group, bool may_hold_mask) const;
  const Choice& choice(ValueId id, int bits) const;
  Choice choose(ValueId group, int bits) const;
  Distribution distribution(ValueId group, int bits) const;
  Interval limits(ValueId group, int bits, Interval seen) const;
  Encoding sampled_encoding(ValueId group, const Distribution& seen, int bits) const;

  const Graph& graph_;
  const QuantHints& hints_;
  const Statistics& statistics_;
  HarmlessNoise harmless_;
  Flow flow_;
  std::vector<Bounds> bounds_;
  std::map<ValueId, Interval> chain_reach_;  // what the values in chains come to when their roots use their headroom
  std::map<ValueId, Curve> curves_;
  std::map<int, ClampAnalysis> clamps_;  // by bits
  std::vector<Uses> uses_;               // by group
  std::map<ValueId, bool> is_finite_;    // by group
  mutable std::map<std::pair<ValueId, int>, Choice> choices_;
};

// Widens the minimum ranges of the probabilities among the parts, of the scores that lead to them or to an ArgMax, and
// of the floats that are cast from indices.
void add_minimum_ranges(const Graph& graph, const Parts& parts, const Statistics& statistics, QuantHints& hints);

// The first activation whose range follows neither from constants nor from the model's own encodings.
std::optional<ValueId> first_to_calibrate(const Graph& graph);

}  // namespace hexane
