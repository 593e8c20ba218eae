#include "compiler/compare/layer.h"

#include <cmath>
#include <random>
#include <set>
#include <unordered_map>

#include "compiler/import/onnx/onnx.h"
#include "compiler/interpreter/observe.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/analysis/pinned.h"
#include "runtime/base/error.h"
#include "runtime/package/plans.h"

namespace hexane::compare {
namespace {

// The float constants that an engine may store in fewer bits. A scalar loses nothing, since it sets its own range.
bool may_be_rounded(const Graph& graph, const Node& node, size_t input) {
  const Value& value = graph.values[node.inputs[input]];
  return value.constant && value.type == DataType::kFloat32 && element_count(value.shape) > 1 &&
         node.role(input) != InputRole::kParameter;
}

float step_of(double span, int bits) { return static_cast<float>(span / (std::exp2(bits) - 1)); }

int narrowest_width(const Tap& tap) {
  int bits = 16;
  for (const auto* ids : {&tap.node->inputs, &tap.node->outputs}) {
    for (const uint32_t id : *ids) {
      if (!tap.partition->values[id]->scales.empty()) bits = std::min(bits, tap.partition->values[id]->bits);
    }
  }
  return bits;
}

// The width at which a node reads an activation, if that is in an encoding of its own.
std::optional<int> reading_width(const index::NodeT& node, size_t input, const index::ValueT& value) {
  const auto found = std::ranges::find(node.attributes, formatted("input_{}_bits", input), &index::AttributeT::name);
  if (found != node.attributes.end() && !(*found)->values.empty()) return static_cast<int>((*found)->values[0]);
  if (has_trait(node, NodeTrait::kMatMul) && input == 1) return value.bits;  // it is made symmetric
  return std::nullopt;
}

Interval reading_range(const index::NodeT& node, size_t input, const Levels& levels) {
  const auto found = std::ranges::find(node.attributes, formatted("input_{}_range", input), &index::AttributeT::name);
  if (found == node.attributes.end() || (*found)->values.size() != 2) return {};
  const auto [low, high] = std::ranges::minmax((*found)->values);
  return {static_cast<float>(low) * levels.step, static_cast<float>(high) * levels.step};
}

// The nodes that lead to a value from those that have been seen, in the graph's order.
std::vector<const Node*> nodes_behind(ValueId output, const Links& links, const std::vector<bool>& seen) {
  std::set<const Node*> nodes;
  for (std::vector pending{output}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    const Node* node = links.producer(id);
    if (seen[id] || node == nullptr || !nodes.insert(node).second) continue;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return {nodes.begin(), nodes.end()};
}

}  // namespace

Layer::Layer(const Graph& graph, const Tap& tap, ValueId output, std::vector<const Node*> nodes, bool judged)
    : graph_(graph), tap_(tap), nodes_(std::move(nodes)), output_(output), judged_(judged) {
  std::set<ValueId> known;
  for (const Node* node : nodes_) {
    for (const ValueId id : node->inputs) {
      if (graph.values[id].is_computed() && known.insert(id).second) inputs_.push_back(id);
    }
    known.insert(node->outputs.begin(), node->outputs.end());
  }
  if (nodes_.empty()) inputs_ = {output};
  if (!nodes_.empty() && !graph.has_state()) load();
}

void Layer::load() {
  is_weighted_ = channels_of(graph_, *nodes_.back()) && tap_.node != nullptr &&
                 weights_of(*tap_.partition, *tap_.node) != nullptr &&
                 !graph_.values[nodes_.back()->inputs[0]].constant;
  // Constants that are the session's inputs can be changed, and are not copied.
  std::vector<ValueId> arguments = inputs_;
  std::vector<Node> copies;
  for (const Node* node : nodes_) {
    copies.emplace_back(*node).quantised = false;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (!may_be_rounded(graph_, *node, i) || std::ranges::count(arguments, node->inputs[i]) > 0) continue;
      constants_.push_back(graph_.values[arguments.emplace_back(node->inputs[i])].constant.get());
    }
  }
  std::vector results{output_};
  if (is_weighted_ && nodes_.size() > 1) results.push_back(nodes_.back()->inputs[0]);
  // There are hundreds of these sessions, so none may keep threads or memory.
  session_ = std::make_unique<ChunkedSession>(export_onnx(graph_, copies, arguments, results),
                                              ort::Options{.threads = 1, .optimise = false, .pools_memory = false});
  if (tap_.node != nullptr && !tap_.on_cpu()) find_hidden_rounding(arguments);
}

void Layer::find_hidden_rounding(const std::vector<ValueId>& arguments) {
  for (size_t i = 0; i < constants_.size() && !is_weighted_; ++i)
    hidden_[inputs_.size() + i] = {
        step_of(extent_of(*constants_[i]).finite.hull({0, 0}).span(), narrowest_width(tap_))};
  for (size_t i = 0; i < tap_.node->inputs.size(); ++i) {
    const index::ValueT& value = tap_.input(i);
    const std::optional<int> bits = reading_width(*tap_.node, i, value);
    if (!bits || !is_encoded(value)) continue;
    const auto found = std::ranges::find(arguments, value.name, [&](ValueId id) { return graph_.values[id].name; });
    const Levels levels(value);
    if (found == arguments.end()) {
      judged_ = false;
    } else {
      hidden_[found - arguments.begin()] = {step_of(2 * std::max(-levels.low, levels.high), *bits),
                                            reading_range(*tap_.node, i, levels), &value};
    }
  }
}

std::vector<Tensor> Layer::run_session(Inputs inputs) const {
  return session_->run(concatenated(std::move(inputs), constants_));
}

// A language model's layer holds nothing between runs, and has one node's weights in memory at a time.
std::vector<Tensor> Layer::stream(std::span<const Inputs> runs) const {
  Graph layer = graph_;
  layer.inputs = inputs_;
  layer.nodes.clear();
  for (const Node* node : nodes_) layer.nodes.push_back(*node);
  StoredSamples samples;
  for (const Inputs& inputs : runs)
    std::ranges::transform(inputs, std::back_inserter(samples.tensors.emplace_back()), [](auto* x) { return *x; });

  std::vector<Tensor> outputs;
  const auto keep = [&](size_t, size_t, const Seen& seen) {
    for (const auto& [id, values] : seen)
      outputs.emplace_back(DataType::kFloat32, layer.values[id].shape, bytes_of(values));
  };
  observe({&layer, 1}, samples, {"", [&](size_t) { return std::vector{output_}; }, keep});
  return outputs;
}

std::vector<Tensor> Layer::run(std::span<const Inputs> runs) const {
  if (!session_ && !nodes_.empty()) return stream(runs);
  return map_to_vector(runs, [&](const Inputs& inputs) {
    return session_ ? std::move(run_session(inputs).front()) : Tensor(*inputs[0]);
  });
}

Tensor Layer::weighted_input(Inputs inputs) const {
  if (nodes_.size() == 1) return *inputs[0];
  return std::move(run_session(std::move(inputs)).back());
}

std::optional<Tensor> Layer::run_with_hidden_rounding(Inputs inputs) const {
  if (hidden_.empty()) return std::nullopt;
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same inputs give the same report
  std::vector<Tensor> noisy;
  noisy.reserve(hidden_.size());
  for (const auto& [position, rounding] : hidden_) {
    Tensor tensor = rounding.value != nullptr ? without_gains(*inputs[position], *rounding.value) : *inputs[position];
    for (float& x : tensor.values<float>())
      x = rounding.range.clamp(x) + rounding.step * (static_cast<float>(random()) * 0x1p-31F - 0.5F);
    if (rounding.value != nullptr) tensor = with_gains(std::move(tensor), *rounding.value);
    inputs[position] = &noisy.emplace_back(std::move(tensor));
  }
  return std::move(session_->run(inputs).front());
}

std::vector<std::optional<Layer>> cut_into_layers(const Graph& graph, const std::vector<Tap>& taps) {
  const Links links(graph);
  const std::vector<bool> is_random = downstream_of(graph, Trait::kRandom);
  std::unordered_map<std::string, ValueId> ids;
  for (const ValueId id : computed_values(graph)) ids[graph.values[id].name] = id;
  std::vector<bool> seen(graph.values.size());
  for (const ValueId id : graph.inputs) seen[id] = true;

  std::vector<std::optional<Layer>> layers;
  std::set<std::string> unmatched;  // the taps that the graph has no value for
  for (const Tap& tap : taps) {
    std::optional<Layer>& layer = layers.emplace_back();
    const TensorSpec spec = spec_of(tap.value());
    const auto found = ids.find(spec.name);
    const bool entering = tap.node == nullptr && !tap.is_opaque;
    if (found == ids.end() || graph.values[found->second].shape != spec.shape ||
        graph.values[found->second].type != spec.type || seen[found->second] != entering) {
      unmatched.insert(spec.name);
      continue;
    }
    const ValueId id = found->second;
    const auto is_unmatched = [&](uint32_t input) { return unmatched.contains(tap.partition->values[input]->name); };
    // Each run of a random op, and so of what follows it, gives other values.
    const bool judged =
        !is_random[id] && (entering || (!tap.is_opaque && std::ranges::none_of(tap.node->inputs, is_unmatched)));
    within(formatted("the layer of '{}'", spec.name),
           [&] { layer.emplace(graph, tap, id, nodes_behind(id, links, seen), judged); });
    seen[id] = true;
  }
  return layers;
}

}  // namespace hexane::compare
