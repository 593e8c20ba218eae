#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace hexane {

// im2col: the patch of its input that a node multiplies by its weights, for each pixel of its output.
class Im2col {
 public:
  Im2col(const Graph& graph, const Node& node);

  ValueId input() const { return input_; }
  const Channels& channels() const { return channels_; }
  size_t pixels() const { return channels_.output.pixels(); }
  size_t taps() const { return channels_.row * channels_.groups / channels_.input.channels; }

  // The same for nodes that see the same patches, in any method.
  const std::string& key() const { return key_; }

  // The patches of `count` scattered pixels, as Hessian::add takes them. Each `seed` picks others.
  void gather(std::span<const float> input, size_t count, size_t seed, std::vector<float>& result) const;

 private:
  // Where a tap of a pixel lies in the input's first channel; negative on padding.
  int64_t offset(size_t pixel, size_t tap) const;

  ValueId input_;
  Channels channels_;
  Window window_;
  Shape input_shape_;
  Shape output_shape_;
  std::string key_;
};

}  // namespace hexane
