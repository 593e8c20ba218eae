// Rotation, after QuaRot. A language model's residual stream has a few channels of huge outliers, which one scale for
// the whole tensor cannot hold. Multiplying the stream by an orthogonal matrix spreads them over all channels. That
// costs nothing at run time: the weights that write the stream take the matrix, and those that read it the inverse.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// A graph, and changes that are yet to be made to its weights. They are gathered first, so that each matrix is
// rewritten once, whichever transforms have a part in it.
struct EditedGraph {
  // What is done to the inputs or to the outputs of a matrix: first a scale for each, then a rotation.
  struct Side {
    std::vector<float> scales = {};
    size_t rotation = 0;  // the length of each run that is rotated; 0 for none
  };
  struct Edit {
    Side inputs;
    Side outputs;  // also of the bias; or of a norm's gains
  };

  Graph graph;
  std::map<std::pair<const Node*, size_t>, Edit> edits = {};  // by the node, and the part of its weights

  // The graph with its edits, which are made as the weights are read.
  Graph applied() const;
};

// Rotates the residual stream, and each head of attention's values. The logits stay as they were. Throws Unsupported if
// the stream meets a node that a rotation does not commute with.
EditedGraph rotate(Graph graph);

// The fast Walsh-Hadamard transform of each run of values, unnormalised.
void walsh_hadamard(std::span<float> values, size_t run);

// Multiplies each run of `size` values by a randomised Hadamard matrix, which spreads any one element evenly over all.
// Hartley's transform serves for the size's odd factor. A size always gives the same matrix.
void hadamard_rotate(std::span<float> values, size_t size);

}  // namespace hexane
