// Sensitivity analysis: which roundings the outputs suffer from. Each one's noise is measured by a run with no other.
// Where that is too much work, neighbours are measured together, and share their noise by how coarse they are.
#include <deque>

#include "compiler/quant/analysis/pinned.h"
#include "compiler/quant/mixed_precision/cost_model.h"
#include "compiler/quant/mixed_precision/search.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// For an engine with no cost model: what it costs to move and rescale one more byte, in multiplications.
constexpr double kByteCost = 16;

double elements_of(const Value& value) { return static_cast<double>(element_count(value.shape)); }

// A graph cut into segments, with the float values between them kept for a few samples. That way the effect of
// changing one segment takes half a run on average, and only that segment has to be loaded.
class Segments {
 public:
  // `starts` are as an Evaluator gives them.
  Segments(const Graph& graph, const Parts& parts, size_t count, std::vector<Values> starts)
      : nodes_(graph.nodes.size()), count_(std::min(count, nodes_)), parts_(parts), floats_(std::move(starts)) {
    std::vector<size_t> last_use(graph.values.size());
    for (size_t position = 0; position < nodes_; ++position) {
      for (const ValueId id : graph.nodes[position].inputs) last_use[id] = segment_of(position);
    }
    for (const Part& part : parts) last_use[part.value] = count_;
    for (size_t segment = 0; segment < count_; ++segment)
      interpreters_.emplace_back(graph, nodes_of(graph, segment), [&](ValueId id) { return last_use[id] > segment; });
    for (Values& values : floats_) {
      for (const Interpreter& interpreter : interpreters_) interpreter.advance(values);
    }
  }

  size_t segment_of(size_t position) const { return position * count_ / nodes_; }

  // With this segment's nodes taken from `variant`: the noise over the signal, summed over the parts.
  double noise(size_t segment, const Graph& variant) const {
    const Interpreter changed(variant, nodes_of(variant, segment), interpreters_[segment].inputs(),
                              interpreters_[segment].outputs());
    NoiseMeter meter;
    for (const Values& floats : floats_) {
      Values values;
      for (size_t next = segment; next < count_; ++next)
        (next == segment ? changed : interpreters_[next]).advance(values, floats);
      meter.add(parts_, values, floats);
    }
    return meter.total_noise();
  }

 private:
  std::vector<Node> nodes_of(const Graph& graph, size_t segment) const {
    const auto start = [&](size_t index) { return (index * nodes_ + count_ - 1) / count_; };
    return unpinned(std::span(graph.nodes).subspan(start(segment), start(segment + 1) - start(segment)));
  }

  size_t nodes_;
  size_t count_;
  const Parts& parts_;
  std::deque<Interpreter> interpreters_;
  std::vector<Values> floats_;  // for each sample
};

// By a name that is the same in all methods.
using Promotions = std::map<std::string, Promotion>;

// Adds one method's promotions, with their costs.
class SensitivityAnalysis {
 public:
  SensitivityAnalysis(const Candidates& candidates, size_t method, Promotions& promotions)
      : ranges_(candidates.ranges(method)),
        capabilities_(candidates.capabilities()),
        narrow_(candidates.method_at(method, {})),
        narrowest_(graph_, flow_, ranges_.hints(), candidates.goal(), {}, capabilities_),
        widest_(graph_, flow_, ranges_.hints(), candidates.goal(), candidates.all_activations(), capabilities_) {
    for (const auto& [group, members] : narrow_groups()) add_group(group, members, promotions);
    for (const Node& node : graph_.nodes) {
      const bool has_narrow_operand = channels_of(graph_, node)
                                          ? capabilities_.wide_weights
                                          : !capabilities_.wide_matmul && multiplies_activations(graph_, node);
      if (has_narrow_operand && ranges_.is_finite(node) && !graph_.values[node.inputs[1]].qdq &&
          candidates.goal().override_for(node.name) == nullptr)
        add_weights(node, promotions);
    }
  }

  // Adds the noise that each would remove, in about so many runs.
  void measure(const Segments& segments, size_t runs) const {
    const size_t together = (activations_.size() + weights_.size() + runs - 1) / runs;
    share_noise(segments, activations_, together, [&](Graph& variant, ValueId id, size_t) {
      const std::optional<Encoding>& stored = narrow_.graph.values[id].encoding;
      variant.values[id].encoding = stored->bits == 8 ? *stored : ranges_.encoding(id, 8);
    });
    share_noise(segments, weights_, together, [&](Graph& variant, ValueId, size_t position) {
      const Node& node = narrow_.graph.nodes[position];
      variant.nodes[position].inputs = node.inputs;
      variant.values[node.inputs[1]].encoding = encoding_read(narrow_.graph, node, 1);
    });
  }

 private:
  struct NoiseSource {
    size_t position;    // of the node at which it is rounded
    double coarseness;  // the relative noise of that rounding
    Promotion* promotion;
  };

  // The members of each shared-encoding group that can be widened.
  std::map<ValueId, std::vector<ValueId>> narrow_groups() const {
    std::vector<ValueId> ids = computed_values(graph_);
    std::erase_if(ids, [&](ValueId id) { return !is_activation(graph_.values[id]) || !ranges_.is_finite(id); });
    const auto reads_wider = [&](const Node* reader) {
      return widest_.nodes[position_of(graph_, reader)] > narrowest_.nodes[position_of(graph_, reader)];
    };
    std::map<ValueId, std::vector<ValueId>> groups;
    for (const ValueId id : ids) {
      const bool is_converted = widest_.values[id] == 16 && !graph_.values[flow_.group[id]].qdq &&
                                std::ranges::any_of(flow_.readers(id), reads_wider);
      if (widest_.values[id] > narrowest_.values[id] || is_converted) groups[flow_.group[id]].push_back(id);
    }
    return groups;
  }

  double macs(const Node* node) const { return node != nullptr ? static_cast<double>(graph_.macs(*node)) : 0; }

  // What widening these values adds: the mean of what it does with all others narrow, and with all others wide.
  double added_time(const std::vector<ValueId>& members) {
    std::set<const Node*> nodes;
    for (const ValueId id : members) {
      nodes.insert(flow_.producer(id));
      // The cost of a chain of pointwise nodes lies with its last.
      for (std::vector<const Node*> next = flow_.readers(id); !next.empty();) {
        const Node* reader = next.back();
        next.pop_back();
        if (nodes.insert(reader).second && flow_.root[reader->outputs[0]] == id)
          std::ranges::copy_if(flow_.readers(reader->outputs[0]), std::back_inserter(next),
                               [&](const Node* further) { return flow_.root[further->outputs[0]] == id; });
      }
    }
    nodes.erase(nullptr);
    const auto difference = [&] {
      double total = 0;
      for (const Node* node : nodes) total += time(*node, widest_) - time(*node, narrowest_);
      return total;
    };
    const auto exchange = [&] {
      for (const ValueId id : members) std::swap(narrowest_.values[id], widest_.values[id]);
    };
    const double before = difference();
    exchange();
    const double after = difference();
    exchange();
    return (before - after) / 2;
  }

  double time(const Node& node, const Widths& widths) const {
    return capabilities_.costs->time(graph_, flow_, node, widths);
  }

  // A node's multiplications double with its input's width; and with its output's too, if the two must be the same.
  double added_multiplications(const std::vector<ValueId>& members) const {
    double total = 0;
    for (const ValueId id : members) {
      total += kByteCost * elements_of(graph_.values[id]);
      for (const Node* reader : flow_.readers(id)) total += macs(reader);
      if (!capabilities_.mixes_widths) total += macs(flow_.producer(id));
    }
    return total;
  }

  // Of 16-bit weights, where the activations have 16 bits.
  double weights_cost(const Node& node) {
    if (capabilities_.costs == nullptr) return 2 * macs(&node) + kByteCost * elements_of(graph_.values[node.inputs[1]]);
    int& bits = widest_.weights[position_of(graph_, &node)];
    const double before = time(node, widest_);
    const int own = std::exchange(bits, 16);
    const double after = time(node, widest_);
    bits = own;
    return after - before;
  }

  void add_group(ValueId group, const std::vector<ValueId>& members, Promotions& promotions) {
    Promotion& promotion = promotions["value " + graph_.values[members.front()].name];
    for (const ValueId id : members) promotion.widening.values.insert(graph_.values[id].name);
    promotion.cost += capabilities_.costs != nullptr ? added_time(members) : added_multiplications(members);
    const ValueId first = graph_.values[group].constant ? members.front() : group;
    const Node* rounder = flow_.producer(first);
    if (rounder == nullptr) rounder = flow_.readers(first).empty() ? graph_.nodes.data() : flow_.readers(first).front();
    activations_.emplace(first,
                         NoiseSource{position_of(graph_, rounder), ranges_.relative_noise(group, 8), &promotion});
  }

  void add_weights(const Node& node, Promotions& promotions) {
    const bool is_constant = channels_of(graph_, node).has_value();
    Promotion& promotion = promotions["weights " + node.name];
    promotion.widening.weights.insert(node.name);
    promotion.widening.values.insert(graph_.values[node.inputs[0]].name);
    if (!is_constant) promotion.widening.values.insert(graph_.values[node.inputs[1]].name);
    promotion.cost += weights_cost(node);

    const size_t position = position_of(graph_, &node);
    const ValueId output = node.outputs[0];
    const double coarseness = is_constant ? ranges_.relative_error(output, narrow_.weight_noise[position])
                                          : ranges_.relative_noise(node.inputs[1], 8);
    weights_.emplace(output, NoiseSource{position, coarseness, &promotion});
  }

  // `round` turns one source's rounding on, in a variant of the graph that has no other.
  void share_noise(const Segments& segments, const std::map<ValueId, NoiseSource>& sources, size_t together,
                   auto round) const {
    constexpr double kLeastCoarseness = 1e-12;
    Graph unrounded = narrow_.graph;
    for (Value& value : unrounded.values) {
      if (!value.constant && !value.qdq) value.encoding.reset();
    }
    std::ranges::copy(graph_.nodes, unrounded.nodes.begin());
    for (Node& node : unrounded.nodes) node.quantised = true;

    std::multimap<size_t, ValueId> in_order;
    for (const auto& [id, source] : sources) in_order.emplace(source.position, id);
    for (auto next = in_order.begin(); next != in_order.end();) {
      const size_t segment = segments.segment_of(next->first);
      Graph variant = unrounded;
      std::vector<const NoiseSource*> present;
      double coarseness = 0;
      for (; next != in_order.end() && present.size() < together && segments.segment_of(next->first) == segment;
           ++next) {
        round(variant, next->second, next->first);
        coarseness += present.emplace_back(&sources.at(next->second))->coarseness + kLeastCoarseness;
      }
      const double noise = segments.noise(segment, variant);
      for (const NoiseSource* source : present) {
        source->promotion->noise += noise * (source->coarseness + kLeastCoarseness) / coarseness;
        source->promotion->sensitivity = std::max(source->promotion->sensitivity, noise / coarseness);
      }
    }
  }

  const Ranges& ranges_;
  const Graph& graph_ = ranges_.graph();
  const Flow& flow_ = ranges_.flow();
  const Capabilities& capabilities_;
  const Encoded narrow_;  // the method with nothing widened
  Widths narrowest_;
  Widths widest_;  // in its activations
  std::map<ValueId, NoiseSource> activations_;
  std::map<ValueId, NoiseSource> weights_;  // by their node's output
};

// Those that remove the most noise for their cost come first. Wide weights need a wide input, so where they would be
// ahead of it, the two are weighed together.
std::vector<Promotion> ranked(Promotions promotions) {
  const auto merit = [](double noise, double cost) { return noise / (std::max(cost, 0.0) + 1); };
  std::map<std::string, const Promotion*> of_values;
  std::map<const Promotion*, double> merits;
  for (const auto& [name, promotion] : promotions) {
    merits[&promotion] = merit(promotion.noise, promotion.cost);
    if (!promotion.widening.weights.empty()) continue;
    for (const std::string& value : promotion.widening.values) of_values[value] = &promotion;
  }
  for (const auto& [name, promotion] : promotions) {
    for (const std::string& value : promotion.widening.values) {
      const auto input = of_values.find(value);
      if (input == of_values.end() || merits[input->second] >= merits[&promotion]) continue;
      const double together = merit(promotion.noise + input->second->noise, promotion.cost + input->second->cost);
      merits[&promotion] = merits[input->second] = std::max(together, merits[input->second]);
    }
  }
  std::vector<Promotion*> order;
  for (auto& [name, promotion] : promotions) {
    log::debug("widening {} would remove noise at -{:.1f} dB, for a cost of {:.3g}; its sensitivity is {:.3g}", name,
               to_decibels(promotion.noise), promotion.cost, promotion.sensitivity);
    order.push_back(&promotion);
  }
  std::ranges::stable_sort(order, std::greater(), [&](const Promotion* each) { return merits[each]; });
  return map_to_vector(order, [](Promotion* each) { return std::move(*each); });
}

}  // namespace

std::vector<Promotion> rank_promotions(const Candidates& candidates, const Evaluator& evaluator) {
  const Samples& samples = evaluator.samples();
  const std::span methods = candidates.methods();
  const double work = work_of(methods);
  Promotions promotions;
  for (size_t method = 0; method < methods.size(); ++method) {
    samples.show_progress("finding the noisy layers", method, methods.size());
    std::vector<Values> starts;
    const std::vector<size_t> fitting = samples.fitting(method);
    for (const size_t i : spread(affordable(1e10, work, 1, 8), fitting.size()))
      starts.push_back(evaluator.start(fitting[i], method));
    const SensitivityAnalysis analysis(candidates, method, promotions);
    if (starts.empty() || methods[method].nodes.empty()) continue;
    const size_t runs = affordable(2e12, work * static_cast<double>(starts.size()), 8, 256);
    analysis.measure({methods[method], evaluator.parts(method), std::min<size_t>(runs / 2, 32), std::move(starts)},
                     runs);
  }
  samples.show_progress("finding the noisy layers", methods.size(), methods.size());

  return ranked(std::move(promotions));
}

}  // namespace hexane
