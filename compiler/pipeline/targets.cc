#include "compiler/pipeline/targets.h"

#include "compiler/pipeline/draft.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/reference.h"
#include "compiler/quant/quantiser.h"

namespace hexane {
namespace {

bool has_given_activations(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const Value& value) { return value.given && !value.constant; });
}

bool has_float_weights(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return channels_of(graph, node) && !graph.values[node.inputs[1]].given; });
}

// Whether activations' ranges must come from the samples. Fails if there are too few for that.
bool check_samples(std::span<const Graph> methods, const Samples& samples, const Recipe& recipe) {
  for (const Graph& graph : methods) {
    const std::optional<ValueId> id = first_to_calibrate(graph);
    if (!id) continue;
    const std::string cause =
        std::ranges::any_of(graph.values, [](const Value& value) { return value.given.has_value(); })
            ? formatted("the model has no encoding of its own for '{}', so ", graph.values[*id].name)
            : "";
    if (samples.size() == 0)
      fail(Code::kUsage,
           "{}quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files", cause);
    if (recipe.is_auto() && samples.size() < kFewestToHoldOut) {
      fail(Code::kUsage,
           "{}auto needs at least {} calibration samples, to check its choices on some that it has not seen, but has "
           "{}; "
           "give more (100 is a good number), or name a recipe such as --quant 16a8w",
           cause, kFewestToHoldOut, samples.size());
    }
    return true;
  }
  return false;
}

Division divide_for(const Request& request, std::span<const Graph> methods, const Samples& samples) {
  const bool fits = request.quantises() && (check_samples(methods, samples, request.goal.recipe) ||
                                            std::ranges::any_of(methods, has_float_weights));
  return fits ? divide(samples, methods) : hold_all_out(samples, methods);
}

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
        samples_(divide_for(request, methods, samples)),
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
      for (const Soc& soc : socs) targets.push_back({engine, &soc, &shared_by(*engine, soc)});
    }
    PackageWriter package = assemble(targets);
    if (samples_.held_out.size() == 0) return package;

    measure(package, targets);
    bool has_changed = false;
    for (const Target& target : targets) has_changed |= reconsider(target);
    if (has_changed) {
      package = assemble(targets);
      measure(package, targets);
    }
    for (size_t i = 0; i < targets.size(); ++i) report(targets[i], *package.index().targets[i]);
    return package;
  }

 private:
  struct Measurement {
    Verdict verdict;
    size_t samples;
    Device::Kind device;
  };
  // By all the chips on which an engine has the same abilities, since it then computes the same.
  struct Shared {
    std::optional<Decision> decision = {};  // none if nothing is quantised
    std::optional<Measurement> measurement = {};
    bool was_reconsidered = false;
  };
  struct Target {
    const EngineCompiler* engine;
    const Soc* soc;
    Shared* shared;
  };

  Shared& shared_by(const EngineCompiler& engine, const Soc& soc) {
    const Abilities abilities = engine.abilities(soc);
    const auto [entry, is_new] = shared_.try_emplace({&engine, abilities});
    if (is_new && quantiser_ && engine.uses_npu()) entry->second.decision = quantiser_->decide(abilities);
    return entry->second;
  }

  PackageWriter assemble(std::span<const Target> targets) const {
    PackageWriter package = start_;
    for (const auto& [engine, soc, shared] : targets) {
      options_.progress("compiling", package.index().targets.size(), targets.size());
      Job job{methods_, {}, {}, request_.goal.recipe, *soc, options_.no_fallback, request_.weight_sharing, cache_};
      job.samples = &all_samples_;
      index::TargetT& target = add_target(engine->name(), *soc, package.index());
      if (shared->decision) {
        job.equalised = shared->decision->quantised.equalised;
        job.quantised = shared->decision->quantised.methods;
        target.notes = shared->decision->notes;
      }
      engine->compile(job, package, target);
      for (size_t method = 0; method < job.quantised.size(); ++method)
        record_parts(job.quantised[method], to_join_[method], *target.plans[method]);
    }
    options_.progress("compiling", targets.size(), targets.size());
    return package;
  }

  void measure(PackageWriter& package, std::span<const Target> targets) {
    const Draft draft(package);
    for (size_t i = 0; i < targets.size(); ++i) {
      std::optional<Measurement>& measurement = targets[i].shared->measurement;
      if (!measurement) measurement = measure(draft, i, targets[i], package.index().targets[i]->shares_weights);
    }
  }

  // Where the host only stands in for an engine, its emulator is used if the model is small, or if it is in FP16, whose
  // rounding the host would not show. The emulator cannot load shared weights.
  Measurement measure(const Draft& draft, size_t position, const Target& target, bool shares_weights) {
    constexpr double kEmulatorBudget = 3e9;
    const std::optional<Decision>& decision = target.shared->decision;
    const size_t all = samples_.held_out.size();
    const size_t emulated = affordable(kEmulatorBudget, work_of(methods_), std::min<size_t>(all, 2), all);
    const bool emulates = !target.engine->host_is_exact() && !shares_weights &&
                          (!decision || work_of(methods_) * static_cast<double>(all) <= kEmulatorBudget);
    const Device::Kind device = emulates ? Device::Kind::kSim : Device::Kind::kHost;
    const size_t count = emulates ? emulated : all;

    if (!reference_) reference_.emplace(model_, parts_, samples_.held_out);
    Session session = draft.open(position, device, *target.soc);
    Tally tally = reference_->measure(session, count);
    const auto is_hidden = [](const Part& part) { return part.is_float() && !part.is_visible(); };
    if (decision && std::ranges::any_of(parts_.front(), is_hidden))
      tally.fill_from(quantiser_->simulate(decision->quantised));
    return {tally.worst(), count, device};
  }

  // An engine may be less exact than its simulation, as where it reads a steep function from a table. If that costs the
  // target, auto chooses again, and tries each candidate on the engine itself.
  bool reconsider(const Target& target) {
    constexpr double kChance = 1;  // dB
    Shared& shared = *target.shared;
    if (!shared.decision || !shared.decision->verdict || std::exchange(shared.was_reconsidered, true)) return false;
    if (std::ranges::any_of(methods_, has_given_activations)) return false;  // they may be what differs
    const double measured = shared.measurement.value().verdict.sqnr();
    if (measured >= std::min(request_.goal.target_sqnr, shared.decision->verdict->sqnr() - kChance)) return false;

    shared.decision = quantiser_->decide(target.engine->abilities(*target.soc), [&](const Quantised& candidate) {
      Shared tried{Decision{candidate}};
      const Target alone{target.engine, target.soc, &tried};
      PackageWriter package = assemble({&alone, 1});
      measure(package, {&alone, 1});
      return tried.measurement.value().verdict;
    });
    shared.measurement.reset();
    return true;
  }

  void report(const Target& target, index::TargetT& entry) const {
    const auto& [verdict, samples, device] = target.shared->measurement.value();
    if (verdict.part == nullptr) return;
    entry.measured_sqnr = static_cast<float>(verdict.sqnr());
    std::string note = formatted("measured {:.1f} dB against the source model, on {}", verdict.sqnr(),
                                 plural(samples, "held-out sample"));
    if (parts_.front().size() > 1 || verdict.part->is_probability) note += ", for " + describe(*verdict.part);
    if (!verdict.part->is_visible()) note += ", in simulation";
    entry.notes.push_back(std::move(note));

    const std::optional<Decision>& decision = target.shared->decision;
    const Goal& goal = request_.goal;
    if (!decision || !decision->verdict || verdict.sqnr() >= goal.target_sqnr) return;
    // What a model's own encodings lose is not Hexane's to mend.
    const bool is_ours = !decision->culprits.empty() || std::ranges::none_of(methods_, has_given_activations);
    if (goal.is_default && verdict.sqnr() < kLeastUsableSqnr && is_ours) refuse(target, verdict);
    entry.notes.push_back(formatted(
        "the target of {} dB is out of reach; `hexane compare` shows where the noise arises", goal.target_sqnr));
  }

  std::string describe(const Part& part) const {
    const Graph& graph = methods_.front();
    const std::string what = formatted("{}'{}'", part.is_probability ? "the absolute error of " : "", part.spec.name);
    if (!part.output) return what + ", which decides a choice or an integer";
    const std::string& output = graph.values[graph.outputs[*part.output]].name;
    return output == part.spec.name ? what : formatted("{} in '{}'", what, output);
  }

  [[noreturn]] void refuse(const Target& target, const Verdict& verdict) const {
    const std::vector<std::string>& culprits = target.shared->decision.value().culprits;
    const std::string cause =
        !culprits.empty()
            ? formatted("Integers cannot serve {}. Leave out --no-fallback to keep that in float", abridged(culprits))
            : formatted("It comes from {}, and float in place of integers does not help", producer_of(*verdict.part));
    fail(
        "on {}, {} has only {:.1f} dB, and under {:g} dB it is not the model's answer. {}. To write the package all "
        "the "
        "same, name a recipe or a --target-sqnr; `hexane compare` then shows each layer's noise",
        target.soc->name, describe(*verdict.part), verdict.sqnr(), kLeastUsableSqnr, cause);
  }

  std::string producer_of(const Part& part) const {
    for (const Graph& graph : methods_) {
      for (const Node& node : graph.nodes) {
        const auto is_it = [&](ValueId id) { return graph.values[id].name == part.spec.name; };
        if (std::ranges::any_of(node.outputs, is_it)) return node.description();
      }
    }
    return "an input";
  }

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
  std::map<std::pair<const EngineCompiler*, Abilities>, Shared> shared_;
};

}  // namespace

PackageWriter compile_targets(const OnnxModel& model, std::span<const Graph> methods, const Samples& samples,
                              const CompileOptions& options, const Request& request, std::span<const Soc> socs,
                              const Cache* cache, const PackageWriter& start) {
  return TargetsCompiler(model, methods, samples, options, request, cache, start).run(socs);
}

}  // namespace hexane
