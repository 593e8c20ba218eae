// The passes between importing a model and calibrating it. A value that keeps its name keeps its meaning.
#pragma once

#include <functional>
#include <set>

#include "compiler/ir/graph.h"

namespace hexane {

// What the quantiser must know of a graph's values beyond what the samples show.
struct QuantHints {
  std::set<ValueId> keep_16_bits;              // under any recipe
  std::map<ValueId, Interval> minimum_ranges;  // which the values' encodings span, even if the samples do not
  bool keeps_peaks = false;                    // no range clips what the samples showed
};

using OpPredicate = std::function<bool(Op)>;
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

// Runs all the passes below. `decomposes` picks the ops to replace by simpler ones. After each pass, the graph is shown
// to any observer, and verified.
QuantHints transform(Graph& graph, const OpPredicate& decomposes, const PassObserver& observer = {});

// Removes the nodes that change nothing, and the copies that passes leave behind.
void canonicalise(Graph& graph);

// Turns each pair of QuantizeLinear and DequantizeLinear into the QDQ encoding of a value.
void strip_quantisers(Graph& graph);

// Replaces each node of a picked op by its decomposition, if that applies, and adds hints for the intermediate values.
void decompose(Graph& graph, const OpPredicate& picks, QuantHints& hints);

// Makes one node of what exporters write as several: GELU, HardSwish, layer and RMS norms, a padded convolution. A
// complex number's magnitude gets a form that has no squares of its own size.
void fuse_patterns(Graph& graph);

// A Slice or a Split of a Concat reads the part that it lies in.
void forward_slices(Graph& graph);

// Folds a node into its producer, if it is that node's only reader: a scale or offset for each channel (batch norm, a
// bias) into weights, and a Relu into any op that absorbs one.
void fuse(Graph& graph);

// Folds the scales on queries, keys and scores into the projections' weights, and drops a softmax's guard against NaN.
void simplify_attention(Graph& graph);

// Gives a value that only a Clip reads the QDQ encoding of the Clip's output. Rounding twice alike changes no result.
void share_qdq_across_clips(Graph& graph);

}  // namespace hexane
