// What a graph's ops say of its values, whatever the inputs.
#pragma once

#include "compiler/graph/graph.h"

namespace hexane {

struct Bounds {
  Interval interval;
  bool is_probability = false;  // it comes from a Sigmoid or a Softmax, and still runs from 0 to 1
};

// For each value.
std::vector<Bounds> find_bounds(const Graph& graph);

// Gives these probabilities the room to reach 0 and 1, and their logits the room to take them there.
void make_room_for_probabilities(Graph& graph, std::span<const ValueId> probabilities);

// Gives the floats that are cast from an ArgMax's or a TopK's indices the room for every index.
void make_room_for_indices(Graph& graph);

}  // namespace hexane
