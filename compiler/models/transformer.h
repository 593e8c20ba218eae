// The one decoder of which every family is a configuration, in ONNX's own ops.
#pragma once

#include <map>

#include "compiler/ir/graph.h"
#include "compiler/models/checkpoint.h"

namespace hexane {

// From a run of token ids, at the start of a text, to the logits after each. An engine that keeps keys and values
// between calls continues the text instead.
class Decoder {
 public:
  // The checkpoint must outlive it.
  Decoder(const Checkpoint& checkpoint, int64_t tokens);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const DecoderConfig& config() const { return checkpoint_.config(); }
  int64_t tokens() const { return tokens_; }
  const Graph& graph() const { return graph_; }

  ValueId embedding() const { return graph_.nodes.front().inputs[0]; }
  ValueId head() const { return graph_.nodes.back().inputs[1]; }

  // The position of its first node. After the last layer come the final norm and the head.
  size_t layer_start(int64_t layer) const { return layer_starts_.at(layer); }

  // Weights are values that no node makes. Projections of one input are a single matrix, which stacks several of the
  // checkpoint's.
  struct Part {
    std::string name;
    int64_t rows;
  };
  const std::map<ValueId, std::vector<Part>>& weights() const { return weights_; }
  Tensor load(ValueId weights) const;

 private:
  ValueId add_weights(const std::string& name, std::vector<Part> parts, Shape shape);
  ValueId add_op(const std::string& name, Op op, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> split(const std::string& name, ValueId input, const Shape& sizes);
  ValueId norm(const std::string& name, ValueId input);
  ValueId project(const std::string& name, ValueId input, const std::vector<Part>& projections);
  ValueId turn(const std::string& name, ValueId heads);
  ValueId attend(const std::string& prefix, ValueId input);
  ValueId feed_forward(const std::string& prefix, ValueId input);
  ValueId zeros(int64_t count);

  const Checkpoint& checkpoint_;
  int64_t tokens_;
  Graph graph_;
  std::map<ValueId, std::vector<Part>> weights_;
  std::vector<size_t> layer_starts_;
  std::map<int64_t, ValueId> zeros_;
  std::vector<ValueId> turns_;  // cosines and sines
};

}  // namespace hexane
