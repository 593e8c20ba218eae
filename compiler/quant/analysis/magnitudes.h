// How large values are, as wholes and channel by channel, and so which channels are of one scale.
#pragma once

#include <set>

#include "compiler/interpreter/observe.h"

namespace hexane {

// Where models put their channels: second, or last.
std::set<size_t> channel_axes(const Shape& shape);

// For each value, the Conv or Linear node whose channels it has, if no more than pools and resizes lie between.
std::vector<const Node*> layers_behind(const Graph& graph);

// Both vectors are empty if all channels go together.
struct ChannelGroups {
  size_t axis = 0;
  std::vector<size_t> group_of;  // for each channel
  std::vector<double> sizes;     // for each group, from the largest down
};

// By name, so that the methods of one model pool their samples.
class Magnitudes {
 public:
  Magnitudes() = default;
  // `wanted` has activations for each method.
  Magnitudes(std::span<const Graph> methods, const Samples& samples, std::span<const std::vector<ValueId>> wanted);

  // The root mean square of what is not zero; or zero, if nothing else was seen.
  double size(const Value& value) const { return record_of(value).all.size(); }
  bool is_whole(const Value& value) const { return record_of(value).is_whole; }

  // `layer` is the one behind the value, or null.
  ChannelGroups channel_groups(const Graph& graph, ValueId id, const Node* layer) const;

 private:
  struct Squares {
    double sum = 0;
    double count = 0;
    double nonzero = 0;

    double size() const { return nonzero > 0 ? std::sqrt(sum / nonzero) : 0; }
  };
  struct Record {
    Squares all;
    bool is_whole = true;
    std::map<std::pair<size_t, size_t>, std::vector<Squares>> channels;  // by their axis and their number
  };

  const Record& record_of(const Value& value) const;
  void add(const Value& value, std::span<const float> values);
  std::span<const Squares> channels(const Value& value, size_t axis) const;
  std::vector<double> uncancelled_sizes(const Graph& graph, const Node& layer) const;

  std::map<std::string, Record> records_;
};

}  // namespace hexane
