// A model of tensors, from ONNX. It is calibrated on the user's samples, and evaluated by the SQNR of its outputs.
#include <unordered_map>

#include "compiler/interpreter/streams.h"
#include "compiler/pipeline/cameras.h"
#include "compiler/pipeline/compilation.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/measurement.h"
#include "compiler/pipeline/states.h"

namespace hexane {
namespace {

constexpr double kEmulatorBudget = 3e9;  // multiplications

void check_overrides(const Goal& goal, std::span<const Graph> methods) {
  for (const Override& item : goal.overrides) {
    const auto has_match = [&](const Graph& graph) {
      return std::ranges::any_of(graph.nodes, [&](const Node& node) { return item.matches(node.name); });
    };
    if (std::ranges::none_of(methods, has_match)) {
      fail(Code::kUsage,
           "--quant-node: no node's name matches '{}'. Some nodes are fused into others; `hexane inspect --nodes` "
           "lists those of a package",
           item.pattern);
    }
  }
}

// Records where each part goes in its output, for the host to join them.
void record_parts(const Graph& graph, const Parts& parts, index::PlanT& plan) {
  for (const Part& part : parts) {
    index::OutputPartT& entry = append(plan.output_parts);
    entry.value = std::make_unique<index::ValueT>();
    record(graph.values[part.value], *entry.value);
    entry.output = part.output.value();
    entry.offset = part.place.offset;
    entry.strides.assign(part.place.strides.begin(), part.place.strides.end());
  }
}

// Records each value's gains and clamp range, which `compare` needs to set it beside the source model's. What the CPU
// holds in float is never clamped.
void record_gains_and_clamps(const Quantised& quantised, size_t method, index::PlanT& plan) {
  std::unordered_map<std::string_view, std::vector<index::ValueT*>> entries;
  for (const auto& part : plan.output_parts) entries[part->value->name].push_back(part->value.get());
  for (const auto& partition : plan.partitions) {
    for (const auto& value : partition->values) entries[value->name].push_back(value.get());
  }
  const std::vector<Value>& values = quantised.methods[method].values;
  for (const auto& [id, gains] : quantised.gains[method]) {
    for (index::ValueT* entry : entries[values[id].name]) {
      entry->gains = gains.factors;
      entry->gain_axis = gains.axis;
    }
  }
  for (const auto& [id, range] : quantised.clamp_ranges[method]) {
    for (index::ValueT* entry : entries[values[id].name]) {
      if (!entry->scales.empty()) entry->clamp_range = {range.low, range.high};
    }
  }
}

class TensorModel : public Model {
 public:
  explicit TensorModel(Compilation& compilation) : compilation_(compilation) {}

  uint64_t hash() const override { return source_.hash(); }

  std::vector<Graph> import() override {
    const auto reading = request_.uses_npu() ? OnnxModel::Reading::kForNpu : OnnxModel::Reading::kEncoded;
    std::vector<Graph> methods;
    for (const ShapesByName& shapes : request_.shapes) {
      Graph& graph = methods.emplace_back(source_.import(shapes, reading, request_.max_lengths));
      graph.name = "forward";
      for (const ValueId id : graph.inputs)
        graph.name += request_.shapes.size() > 1 ? "_" + to_string(graph.values[id].shape) : "";
    }
    return methods;
  }

  void calibrate() override {
    const Goal& goal = request_.goal;
    index::IndexT& index = compilation_.header.index();
    add_option("quant", request_.uses_npu() ? std::string(goal.recipe.name) : "", index);
    if (request_.quantises()) {
      check_overrides(goal, methods_);
      const auto text = [](const Override& item) { return formatted("{}={}", item.pattern, item.recipe.name); };
      add_option("quant-node", join(goal.overrides, " ", text), index);
      add_option("target-sqnr", goal.recipe.is_auto() ? formatted("{}", goal.target_sqnr) : "", index);
    }
    add_option("shape", join(request_.options.shapes, " "), index);

    add_option("fix", join(request_.options.fixed_inputs, " "), index);
    add_option("max-length", join(request_.options.max_lengths, " "), index);

    tie_states(request_.options.states, compilation_.methods);
    sampled_ = index;
    record_states(methods_, sampled_);
    attach_cameras(request_.cameras, sampled_);
    const CalibrationData* data = request_.options.calibration;
    compilation_.samples = data != nullptr ? data->samples(sampled_) : std::make_unique<StoredSamples>();
    if (!methods_.front().ties.empty()) {
      steps_ = std::move(compilation_.samples);
      auto streams = std::make_unique<Streams>(*steps_, methods_);
      if (request_.quantises()) streams->note_growing_states(methods_.front());
      compilation_.samples = std::move(streams);
    }
    const Samples& all = *compilation_.samples;
    for (size_t method = 0; method < methods_.size(); ++method) {
      if (!all.are_borrowed(method)) continue;
      log::note(
          "no calibration sample fits {}, so that method's samples are the others', cropped or repeated",
          join(specs_of(sampled_.methods[method]->inputs), ", ", [](const auto& input) { return to_string(input); }));
    }
    record_input_statistics(all, true, index);
    check_cameras(sampled_, index);
    samples_.emplace(request_.quantises() ? split_samples(all, methods_, goal.recipe) : hold_all_out(all, methods_));
    parts_ = find_parts(methods_, samples_->fitted.size() > 0 ? samples_->fitted : samples_->held_out);
    if (!request_.quantises()) return;
    std::vector<Graph> separated = methods_;
    std::vector<Gains> gains(methods_.size());
    for (size_t method = 0; method < methods_.size(); ++method)
      to_join_.push_back(separate_parts(separated[method], parts_[method], gains[method]));
    quantiser_.emplace(std::move(separated), compilation_.hints, std::move(gains), parts_, *samples_, goal);
  }

  std::shared_ptr<const Quantised> quantise(const TargetGroup& group) override {
    if (!quantiser_ || !group.engine->uses_npu()) return nullptr;
    std::shared_ptr<Decision>& decision = decisions_[&group];
    if (!decision) decision = std::make_shared<Decision>(quantiser_->decide(group.capabilities));
    return {decision, &decision->quantised};
  }

  bool accept(PackageWriter& package) override {
    for (const auto& [group, decision] : decisions_) complete_plans(*group, decision->quantised, package);
    std::map<size_t, Measurement> measurements;  // by target
    bool has_reconsidered = false;
    for (const TargetGroup& group : compilation_.groups) {
      if (samples_->held_out.size() == 0) break;
      measurements.merge(measure(group, quantise(group).get(), package));
      for (const auto& [target, soc] : group.chips) {
        if (is_final_ || !disappoints(decision_of(group), measurements.at(target))) continue;
        reconsider(group, *soc, measurements.at(target));
        has_reconsidered = true;
        break;
      }
    }
    is_final_ = true;
    if (has_reconsidered) return false;

    if (!request_.cameras.empty()) package = with_cameras();
    record_states(methods_, package.index());
    for (const TargetGroup& group : compilation_.groups) {
      const Decision* decision = decision_of(group);
      for (const auto& [position, soc] : group.chips) {
        index::TargetT& target = *package.index().targets[position];
        if (decision != nullptr)
          target.notes.insert(target.notes.begin(), decision->notes.begin(), decision->notes.end());
        if (measurements.contains(position))
          report(measurements.at(position), decision, request_.goal, methods_, target);
        if (target.measured_sqnr && !request_.cameras.empty())
          target.notes.emplace_back(
              "that figure starts at the model's own input, and leaves out how frames are made into it");
      }
    }
    return true;
  }

 private:
  // Null if nothing is quantised.
  Decision* decision_of(const TargetGroup& group) const {
    return decisions_.contains(&group) ? decisions_.at(&group).get() : nullptr;
  }

  void complete_plans(const TargetGroup& group, const Quantised& quantised, PackageWriter& package) const {
    for (const auto& [target, soc] : group.chips) {
      for (size_t method = 0; method < methods_.size(); ++method) {
        index::PlanT& plan = *package.index().targets[target]->plans[method];
        record_parts(quantised.methods[method], to_join_[method], plan);
        record_gains_and_clamps(quantised, method, plan);
      }
    }
  }

  PackageWriter with_cameras() {
    PackageWriter package = compilation_.header;
    for (const TargetGroup& group : compilation_.groups) {
      const Quantised quantised = with_camera_nodes(sampled_, *quantise(group));
      compilation_.lower(group, &quantised, package);
      complete_plans(group, quantised, package);
    }
    take_frames(sampled_, package.index());
    return package;
  }

  // Measures each of the group's targets. Where the host only approximates an engine, the engine's emulator is used if
  // the model is small, or if it is in FP16, whose rounding the host would not show. The emulator cannot load shared
  // weights.
  std::map<size_t, Measurement> measure(const TargetGroup& group, const Quantised* quantised, PackageWriter& package) {
    const size_t all = samples_->held_out.size();
    size_t emulated = affordable(kEmulatorBudget, work_of(methods_), std::min<size_t>(all, 2), all);
    while (emulated < all && evaluated_among(emulated) == 0) ++emulated;
    const bool is_exact = group.engine->host_is_exact();
    std::optional<Measurement> on_host;  // alike for all chips
    std::map<size_t, Measurement> measurements;
    for (const auto& [target, soc] : group.chips) {
      if (!is_exact && !package.index().targets[target]->shares_weights &&
          (held_out_work() <= kEmulatorBudget || quantised == nullptr)) {
        measurements[target] = {
            estimate_of(open_target(package, target, Device::Kind::kSim, *soc), emulated, quantised),
            evaluated_among(emulated), true};
        continue;
      }
      if (!on_host)
        on_host = {estimate_of(open_target(package, target, Device::Kind::kHost, *soc), all, quantised),
                   evaluated_among(all), is_exact};
      measurements[target] = *on_host;
    }
    return measurements;
  }

  // Of so many of the first held-out samples.
  size_t evaluated_among(size_t count) const {
    return std::ranges::count_if(spread(count, count),
                                 [&](size_t sample) { return !samples_->held_out.is_lead_in(sample); });
  }

  NoiseEstimate estimate_of(Session session, size_t samples, const Quantised* quantised) {
    if (!reference_) reference_.emplace(source_, methods_, parts_, samples_->held_out);
    NoiseMeter meter = reference_->measure(session, samples);
    const auto is_hidden = [](const Part& part) { return part.is_float() && !part.is_visible(); };
    if (quantised != nullptr && std::ranges::any_of(parts_.front(), is_hidden))
      meter.fill_from(quantiser_->simulate(*quantised));
    return meter.worst();
  }

  // An engine may be less exact than its simulation, as where it reads a steep function from a table.
  bool disappoints(const Decision* decision, const Measurement& measurement) const {
    constexpr double kChance = 1;  // dB
    if (decision == nullptr || !decision->estimate || has_qdq_encodings(methods_.front())) return false;
    return measurement.estimate.sqnr() < std::min(request_.goal.target_sqnr, decision->estimate->sqnr() - kChance);
  }

  // Has auto choose again, and try each candidate on the engine itself. That may take a hundred trials, so unless the
  // model is tiny, an emulator's noise is added to the simulation's instead.
  void reconsider(const TargetGroup& group, const Soc& soc, const Measurement& measurement) {
    const TargetGroup alone{group.engine, group.capabilities, {{0, &soc}}};
    const Trial on_engine = [&](const Quantised& candidate) {
      PackageWriter package = compilation_.header;
      compilation_.lower(alone, &candidate, package);
      complete_plans(alone, candidate, package);
      return measure(alone, &candidate, package).at(0).estimate;
    };
    const bool is_quick = group.engine->host_is_exact() || 100 * held_out_work() <= kEmulatorBudget;
    Decision& decision = *decision_of(group);
    const double excess = measurement.estimate.noise - decision.estimate.value().noise;
    Capabilities exact = group.capabilities;
    exact.approximates = false;  // whose noise was only estimated, and may be the cause
    decision = quantiser_->decide(exact, is_quick ? on_engine : quantiser_->simulation(excess));
  }

  double held_out_work() const { return work_of(methods_) * static_cast<double>(samples_->held_out.size()); }

  Compilation& compilation_;
  const Request& request_ = compilation_.request;
  const std::vector<Graph>& methods_ = compilation_.methods;
  const OnnxModel source_{request_.model, request_.options.fixed_inputs};
  index::IndexT sampled_;                 // the methods as the user's samples have them
  std::unique_ptr<const Samples> steps_;  // of a model with state
  std::optional<SampleSplit> samples_;
  std::vector<Parts> parts_;  // for each method
  std::vector<Parts> to_join_;
  std::optional<Quantiser> quantiser_;
  std::optional<Reference> reference_;
  std::map<const TargetGroup*, std::shared_ptr<Decision>> decisions_;
  bool is_final_ = false;  // auto reconsiders only once
};

}  // namespace

std::unique_ptr<Model> tensor_model(Compilation& compilation) { return std::make_unique<TensorModel>(compilation); }

}  // namespace hexane
