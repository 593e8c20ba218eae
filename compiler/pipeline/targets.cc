#include "compiler/pipeline/targets.h"

#include "compiler/pipeline/draft.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/measurement.h"
#include "compiler/pipeline/reference.h"

namespace hexane {
namespace {

constexpr double kEmulatorBudget = 3e9;  // multiplications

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

class TargetsCompiler {
 public:
  TargetsCompiler(const OnnxModel& model, std::span<const Graph> methods, const Samples& samples,
                  const CompileOptions& options, const Request& request, const Cache* cache, const PackageWriter& start)
      : model_(model),
        methods_(methods),
        options_(options),
        request_(request),
        cache_(cache),
        start_(start),
        all_samples_(samples),
        samples_(request.quantises() ? divide(samples, methods, request.goal.recipe) : hold_all_out(samples, methods)),
        parts_(find_parts(methods, samples_.fitted.size() > 0 ? samples_.fitted : samples_.held_out)) {
    if (!request.quantises()) return;
    std::vector<Graph> separated(methods.begin(), methods.end());
    for (size_t method = 0; method < methods.size(); ++method)
      to_join_.push_back(separate_parts(separated[method], parts_[method]));
    quantiser_.emplace(std::move(separated), parts_, samples_, request.goal);
  }

  PackageWriter run(std::span<const Soc> socs) {
    std::vector<Target> targets;
    for (const EngineCompiler* engine : request_.engines) {
      for (const Soc& soc : socs) targets.push_back({engine, &soc, decision_for(*engine, soc)});
    }
    PackageWriter package = assemble(targets);
    if (samples_.held_out.size() == 0) return package;

    std::vector<Measurement> measurements = measure(package, targets);
    std::set<const Decision*> reconsidered;
    for (size_t i = 0; i < targets.size(); ++i) {
      const Decision* decision = targets[i].decision;
      if (!reconsidered.contains(decision) && disappoints(decision, measurements[i])) {
        reconsider(targets[i], measurements[i]);
        reconsidered.insert(decision);
      }
    }
    if (!reconsidered.empty()) {
      package = assemble(targets);
      measurements = measure(package, targets);
    }
    for (size_t i = 0; i < targets.size(); ++i)
      report(measurements[i], targets[i].decision, request_.goal, methods_, *package.index().targets[i]);
    return package;
  }

 private:
  struct Target {
    const EngineCompiler* engine;
    const Soc* soc;
    Decision* decision;  // null if nothing is quantised
  };

  // It serves all the chips on which the engine has the same abilities.
  Decision* decision_for(const EngineCompiler& engine, const Soc& soc) {
    if (!quantiser_ || !engine.uses_npu()) return nullptr;
    const Abilities abilities = engine.abilities(soc);
    if (!decisions_.contains(abilities)) decisions_.emplace(abilities, quantiser_->decide(abilities));
    return &decisions_.at(abilities);
  }

  PackageWriter assemble(std::span<const Target> targets) const {
    PackageWriter package = start_;
    for (const auto& [engine, soc, decision] : targets) {
      options_.progress("compiling", package.index().targets.size(), targets.size());
      Job job{methods_, {}, {}, request_.goal.recipe, *soc, options_.no_fallback, request_.weight_sharing, cache_};
      job.samples = &all_samples_;
      index::TargetT& target = add_target(engine->name(), *soc, package.index());
      if (decision != nullptr) {
        job.equalised = decision->quantised.equalised;
        job.quantised = decision->quantised.methods;
        target.notes = decision->notes;
      }
      engine->compile(job, package, target);
      for (size_t method = 0; method < job.quantised.size(); ++method)
        record_parts(job.quantised[method], to_join_[method], *target.plans[method]);
    }
    options_.progress("compiling", targets.size(), targets.size());
    return package;
  }

  // Where the host only stands in for an engine, its emulator is used if the model is small, or if it is in FP16, whose
  // rounding the host would not show. The emulator cannot load shared weights.
  std::vector<Measurement> measure(PackageWriter& package, std::span<const Target> targets) {
    const size_t all = samples_.held_out.size();
    const size_t emulated = affordable(kEmulatorBudget, work_of(methods_), std::min<size_t>(all, 2), all);
    const bool is_small = held_out_work() <= kEmulatorBudget;
    const Draft draft(package);
    std::map<std::pair<const EngineCompiler*, const Decision*>, Measurement> on_host;  // alike for all chips
    std::vector<Measurement> measurements;
    for (size_t i = 0; i < targets.size(); ++i) {
      const auto& [engine, soc, decision] = targets[i];
      if (!engine->host_is_exact() && !package.index().targets[i]->shares_weights &&
          (is_small || decision == nullptr)) {
        measurements.push_back(
            {verdict_of(draft.open(i, Device::Kind::kSim, *soc), emulated, decision), emulated, true});
        continue;
      }
      const std::pair key(engine, decision);
      if (!on_host.contains(key))
        on_host[key] = {verdict_of(draft.open(i, Device::Kind::kHost, *soc), all, decision), all,
                        engine->host_is_exact()};
      measurements.push_back(on_host.at(key));
    }
    return measurements;
  }

  Verdict verdict_of(Session session, size_t samples, const Decision* decision) {
    if (!reference_) reference_.emplace(model_, parts_, samples_.held_out);
    Tally tally = reference_->measure(session, samples);
    const auto is_hidden = [](const Part& part) { return part.is_float() && !part.is_visible(); };
    if (decision != nullptr && quantiser_ && std::ranges::any_of(parts_.front(), is_hidden))
      tally.fill_from(quantiser_->simulate(decision->quantised));
    return tally.worst();
  }

  // An engine may be less exact than its simulation, as where it reads a steep function from a table.
  bool disappoints(const Decision* decision, const Measurement& measurement) const {
    constexpr double kChance = 1;  // dB
    if (decision == nullptr || !decision->verdict || has_own_encodings(methods_)) return false;
    return measurement.verdict.sqnr() < std::min(request_.goal.target_sqnr, decision->verdict->sqnr() - kChance);
  }

  // Has auto choose again, and try each candidate on the engine itself. That may take a hundred trials, so unless the
  // model is tiny, an emulator's noise is added to the simulation's instead.
  void reconsider(const Target& target, const Measurement& measurement) {
    const Trial on_engine = [&](const Quantised& candidate) {
      Decision tried{candidate};
      const Target alone{target.engine, target.soc, &tried};
      PackageWriter package = assemble({&alone, 1});
      return measure(package, {&alone, 1}).front().verdict;
    };
    const bool is_quick = target.engine->host_is_exact() || 100 * held_out_work() <= kEmulatorBudget;
    const double excess = measurement.verdict.noise - target.decision->verdict.value().noise;
    Quantiser& quantiser = quantiser_.value();
    *target.decision =
        quantiser.decide(target.engine->abilities(*target.soc), is_quick ? on_engine : quantiser.simulation(excess));
  }

  double held_out_work() const { return work_of(methods_) * static_cast<double>(samples_.held_out.size()); }

  const OnnxModel& model_;
  const std::span<const Graph> methods_;
  const CompileOptions& options_;
  const Request& request_;
  const Cache* cache_;
  const PackageWriter& start_;
  const Samples& all_samples_;
  const Division samples_;
  const std::vector<Parts> parts_;  // for each method
  std::vector<Parts> to_join_;
  std::optional<Quantiser> quantiser_;
  std::optional<Reference> reference_;
  std::map<Abilities, Decision> decisions_;
};

}  // namespace

PackageWriter compile_targets(const OnnxModel& model, std::span<const Graph> methods, const Samples& samples,
                              const CompileOptions& options, const Request& request, std::span<const Soc> socs,
                              const Cache* cache, const PackageWriter& start) {
  return TargetsCompiler(model, methods, samples, options, request, cache, start).run(socs);
}

}  // namespace hexane
