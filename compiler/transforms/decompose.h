#pragma once

#include <functional>
#include <set>

#include "compiler/ir/graph.h"

namespace hexane {

// What the quantiser must know of a graph's values beyond what the samples show.
struct QuantHints {
  std::set<ValueId> keep_16_bits;              // under any recipe
  std::map<ValueId, Interval> minimum_ranges;  // which their encodings span, even if the samples do not
};

using OpPredicate = std::function<bool(Op)>;

// Replaces the nodes of the ops that are picked by their decompositions, where those apply. Adds hints for the
// values that these compute on the way.
void decompose(Graph& graph, const OpPredicate& picks, QuantHints& hints);

}  // namespace hexane
