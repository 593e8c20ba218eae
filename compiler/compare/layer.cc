#include "compiler/compare/layer.h"

#include <cmath>
#include <random>
#include <set>
#include <unordered_map>

#include "compiler/import/onnx/onnx.h"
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

float step_of(float span, int bits) { return span / (std::exp2f(static_cast<float>(bits)) - 1); }

float span_of(const Tensor& constant) {
  float low = 0;
  float high = 0;
  for (const float x : constant.values<float>()) {
    if (!std::isfinite(x)) continue;
    low = std::min(low, x);
    high = std::max(high, x);
  }
  return high - low;
}

int narrowest_width(const Probe& probe) {
  int bits = 16;
  for (const auto* ids : {&probe.node->inputs, &probe.node->outputs}) {
    for (const uint32_t id : *ids) {
      if (!probe.partition->values[id]->scales.empty()) bits = std::min(bits, probe.partition->values[id]->bits);
    }
  }
  return bits;
}

// The width at which a node reads an activation, if that is in an encoding of its own.
std::optional<int> reading_width(const index::NodeT& node, size_t input, const index::ValueT& value) {
  const auto found = std::ranges::find(node.attributes, formatted("input_{}_bits", input), &index::AttributeT::name);
  if (found != node.attributes.end() && !(*found)->values.empty()) return static_cast<int>((*found)->values[0]);
  if (node.type == "MatMul" && input == 1) return value.bits;  // it is made symmetric
  return std::nullopt;
}

Interval reading_range(const index::NodeT& node, size_t input, const Grid& grid) {
  const auto found = std::ranges::find(node.attributes, formatted("input_{}_range", input), &index::AttributeT::name);
  if (found == node.attributes.end() || (*found)->values.size() != 2) return {};
  const auto [low, high] = std::ranges::minmax((*found)->values);
  return {static_cast<float>(low) * grid.step, static_cast<float>(high) * grid.step};
}

class Cutter {
 public:
  explicit Cutter(const Graph& graph)
      : graph_(graph),
        producers_(graph.values.size()),
        seen_(graph.values.size()),
        is_random_(downstream_of(graph, draws_at_random)) {
    for (const ValueId id : graph.inputs) {
      ids_[graph.values[id].name] = id;
      seen_[id] = true;
    }
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.outputs) {
        ids_[graph.values[id].name] = id;
        producers_[id] = &node;
      }
    }
  }

  std::optional<Layer> next(const Probe& probe) {
    const TensorSpec spec = spec_of(probe.value());
    const auto found = ids_.find(spec.name);
    const bool entering = probe.node == nullptr && !probe.sealed;
    if (found == ids_.end() || graph_.values[found->second].shape != spec.shape ||
        graph_.values[found->second].type != spec.type || seen_[found->second] != entering) {
      strangers_.insert(spec.name);
      return std::nullopt;
    }
    const ValueId id = found->second;
    const auto is_stranger = [&](uint32_t input) { return strangers_.contains(probe.partition->values[input]->name); };
    std::vector<const Node*> nodes = nodes_behind(id);
    // Each run of a random op, and so of what follows it, gives other values.
    const bool judged =
        !is_random_[id] && (entering || (!probe.sealed && std::ranges::none_of(probe.node->inputs, is_stranger)));
    seen_[id] = true;
    return within(formatted("the layer of '{}'", spec.name),
                  [&] { return Layer(graph_, probe, id, std::move(nodes), judged); });
  }

 private:
  std::vector<const Node*> nodes_behind(ValueId output) const {
    std::set<const Node*> nodes;  // in the graph's order
    for (std::vector pending{output}; !pending.empty();) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (seen_[id] || producers_[id] == nullptr || !nodes.insert(producers_[id]).second) continue;
      pending.insert(pending.end(), producers_[id]->inputs.begin(), producers_[id]->inputs.end());
    }
    return {nodes.begin(), nodes.end()};
  }

  const Graph& graph_;
  std::unordered_map<std::string, ValueId> ids_;
  std::vector<const Node*> producers_;
  std::vector<bool> seen_;
  std::vector<bool> is_random_;
  std::set<std::string> strangers_;
};

}  // namespace

Layer::Layer(const Graph& graph, const Probe& probe, ValueId output, std::vector<const Node*> nodes, bool judged)
    : probe_(probe),
      nodes_(std::move(nodes)),
      output_(output),
      is_weighted_(!nodes_.empty() && channels_of(graph, *nodes_.back()) && probe.node != nullptr &&
                   weights_of(*probe.partition, *probe.node) != nullptr &&
                   !graph.values[nodes_.back()->inputs[0]].constant),
      judged_(judged) {
  if (nodes_.empty()) {
    inputs_ = {output};
    return;
  }
  std::vector<Node> copies;
  std::vector<ValueId> constants;
  std::set<ValueId> known;
  for (const Node* node : nodes_) {
    copies.push_back(*node);
    copies.back().quantised = false;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ValueId id = node->inputs[i];
      if (!graph.values[id].constant && known.insert(id).second) inputs_.push_back(id);
      if (may_be_rounded(graph, *node, i) && known.insert(id).second) constants.push_back(id);
    }
    known.insert(node->outputs.begin(), node->outputs.end());
  }
  // Constants that are inputs can be changed, and are not copied.
  std::vector<ValueId> arguments = inputs_;
  for (const ValueId id : constants) {
    arguments.push_back(id);
    constants_.push_back(graph.values[id].constant.get());
  }
  std::vector results{output};
  if (is_weighted_ && nodes_.size() > 1) results.push_back(nodes_.back()->inputs[0]);
  // There are hundreds of these sessions, so none may keep threads or memory.
  session_ = std::make_unique<ChunkedSession>(export_onnx(graph, copies, arguments, results),
                                              ort::Options{.threads = 1, .optimise = false, .pools_memory = false});
  if (probe.node != nullptr && !probe.on_cpu()) find_hidden_rounding(graph, arguments);
}

void Layer::find_hidden_rounding(const Graph& graph, const std::vector<ValueId>& arguments) {
  for (size_t i = 0; i < constants_.size() && !is_weighted_; ++i)
    hidden_[inputs_.size() + i] = {step_of(span_of(*constants_[i]), narrowest_width(probe_))};
  for (size_t i = 0; i < probe_.node->inputs.size(); ++i) {
    const index::ValueT& value = *probe_.partition->values[probe_.node->inputs[i]];
    const std::optional<int> bits = reading_width(*probe_.node, i, value);
    if (!bits || value.scales.size() != 1 || spec_of(value).type != DataType::kFloat32) continue;
    const auto found = std::ranges::find(arguments, value.name, [&](ValueId id) { return graph.values[id].name; });
    const Grid grid(value);
    if (found == arguments.end()) {
      judged_ = false;
    } else {
      hidden_[found - arguments.begin()] = {step_of(2 * std::max(-grid.low, grid.high), *bits),
                                            reading_range(*probe_.node, i, grid), &value};
    }
  }
}

Tensor Layer::run(std::vector<const Tensor*> inputs) const {
  if (!session_) return *inputs[0];
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  return std::move(session_->run(inputs).front());
}

Tensor Layer::weighted_input(std::vector<const Tensor*> inputs) const {
  if (nodes_.size() == 1) return *inputs[0];
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  return std::move(session_->run(inputs).back());
}

std::optional<Tensor> Layer::run_with_hidden_rounding(std::vector<const Tensor*> inputs) const {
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

std::vector<std::optional<Layer>> cut_into_layers(const Graph& graph, const std::vector<Probe>& probes) {
  Cutter cutter(graph);
  std::vector<std::optional<Layer>> layers;
  layers.reserve(probes.size());
  for (const Probe& probe : probes) layers.push_back(cutter.next(probe));
  return layers;
}

}  // namespace hexane::compare
