// A model's outputs, split into parts of one kind each. One tensor may hold boxes in pixels beside scores below one.
// Its SQNR would then say nothing of the scores, nor would its one encoding hold them.
#pragma once

#include "compiler/quant/analysis/magnitudes.h"
#include "compiler/transforms/gains.h"
#include "runtime/base/arrays.h"

namespace hexane {

// A value of one kind, which is evaluated by itself.
struct Part {
  // What it looks like: scores for the classes of each pixel, or logits for those of each box or token.
  enum class Reading { kNumbers, kClassMap, kRowsOfLogits };

  ValueId value;
  TensorSpec spec;
  std::optional<size_t> output = {};  // the graph output that holds it; none if it only decides a choice or an integer
  Strided place = {};                 // in that output
  bool is_probability = false;
  bool follows_pinned = false;  // then two runs cannot be compared; see pinned.h
  bool may_hold_classes = false;
  bool is_inner_state = false;  // then a stream is judged by the outputs that it leads to instead
  ChannelGroups groups = {};    // of other scales, each evaluated by itself too
  Reading reading = Reading::kNumbers;

  bool is_float() const { return spec.type == DataType::kFloat32; }
  // Whether a package's own outputs show how much noise it has.
  bool is_visible() const { return output && is_float() && !follows_pinned; }

  // The part's elements, out of a method's outputs.
  Tensor within(std::span<const Tensor> outputs) const;
};

using Parts = std::vector<Part>;

// For each method. With no samples, only kinds are told apart, and not scales.
std::vector<Parts> find_parts(std::span<const Graph> methods, const Samples& samples);

// Makes the graph give the parts in place of the outputs that have several, and scales groups of channels to one size
// where weights can do so. Values keep their ids. Returns the parts that are left to join.
Parts separate_parts(Graph& graph, const Parts& parts, Gains& gains);

}  // namespace hexane
