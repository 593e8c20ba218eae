// For cross-layer equalisation: where a graph lets a channel be scaled, with no effect on its outputs.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace hexane {

// Values that must share their gains, because only ops that keep gains lie between them.
struct GainGroup {
  struct Member {
    ValueId id;
    size_t axis;
  };
  std::vector<Member> values;
  std::vector<size_t> writers;  // positions of nodes whose constants can make up for the gains
  std::vector<size_t> readers;  // all have weights
};

std::vector<GainGroup> find_gain_groups(const Graph& graph);

// The source model's value is the graph's times a factor for each index of an axis.
struct ChannelGains {
  size_t axis;
  std::vector<float> factors;
};
using Gains = std::map<ValueId, ChannelGains>;

// Divides the group's channels by the gains, and adds those to `applied`.
void apply_gains(Graph& graph, const GainGroup& group, const std::vector<float>& gains, Gains& applied);

}  // namespace hexane
