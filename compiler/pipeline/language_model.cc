// A language model, from a checkpoint. It is calibrated on text, and evaluated by its logits against those in float.
#include "compiler/engines/registry.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/models/layers.h"
#include "compiler/models/transformer.h"
#include "compiler/pipeline/compilation.h"
#include "compiler/pipeline/decode_plan.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/sequences.h"
#include "compiler/pipeline/text_accuracy.h"
#include "compiler/quant/decoder/calibrate_decoder.h"
#include "compiler/transforms/smooth.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

class LanguageModel : public Model {
 public:
  explicit LanguageModel(Compilation& compilation) : compilation_(compilation) {}

  uint64_t hash() const override { return hash_; }

  std::vector<Graph> import() override {
    constexpr int64_t kDraftTokens = 4;  // that a step of speculative decoding checks
    if (context_ > config_.context && config_.context > 0)
      log::note("--max-seq-len is {}, but the model was trained on up to {} tokens", context_, config_.context);
    const Graph graph = transformer_graph(checkpoint_, context_);
    std::vector<Graph> methods;
    const auto add = [&](const char* name, int64_t tokens) {
      methods.emplace_back(with_tokens(graph, std::min(tokens, context_))).name = name;
    };
    if (language_.mode != index::Mode::Kv) add("prefill", *options_.prefill_tokens);
    add("decode", language_.mode == index::Mode::Lookahead ? 1 + kDraftTokens : 1);
    return methods;
  }

  // Engines differ too much in how they quantise to share any calibration.
  void calibrate() override {
    decoding_.emplace(graph(), tokenizer_, config_.sampling, compilation_.request);
    for (const TargetGroup& group : compilation_.groups) {
      if (options_.no_calibration && !group.capabilities.dynamic_scales)
        fail(Code::kUsage, "the {} engine's static scales need calibration; leave out --calib none",
             group.engine->name());
      check(group, plan_for(group, graph()));
    }
    index::LanguageModelT& entry =
        *(compilation_.header.index().language_model = std::make_unique<index::LanguageModelT>());
    entry.vocabulary = compilation_.header.add_blob(vocabulary_);
    entry.family = config_.family->name;
    entry.context = context_;
    entry.mode = language_.mode;
    entry.sampling = std::make_unique<index::SamplingT>(config_.sampling);
    entry.is_recurrent = first_recurrent_node(graph()) != nullptr;
    for (const Node& node : graph().nodes) {
      entry.window = node.attributes.integer("window", entry.window);
      entry.short_context = node.attributes.integer("short_context", entry.short_context);
    }
  }

  std::shared_ptr<const Quantised> quantise(const TargetGroup& group) override {
    const Graph quantised = group.capabilities.dynamic_scales
                                ? decoding_->applied_to(with_dynamic_scales(group), *group.engine)
                                : with_static_scales(group);
    const auto result = std::make_shared<Quantised>();
    for (const Graph& method : compilation_.methods)
      result->methods.emplace_back(with_tokens(quantised, tokens_of(method))).name = method.name;
    return result;
  }

  bool accept(PackageWriter& package) override {
    // Without calibration a compile takes seconds, and each token adds to those.
    const size_t tokens = calibrated_.empty() && trials_.empty() ? 48 : 160;
    if (!reference_)
      reference_.emplace(graph(), samples(held_out_sequences(tokenizer_, config_.vocab_size, context_, tokens)));
    std::vector<std::string> recipes;
    std::string group_size;
    for (const TargetGroup& group : compilation_.groups) {
      const WeightPlan plan = plan_for(group, graph());
      if (!measure(group, plan, package)) return false;
      if (std::ranges::count(recipes, plan.recipe()) == 0) recipes.push_back(plan.recipe());
      if (group.capabilities.dynamic_scales) group_size = formatted("{}", *options_.group);
    }
    add_option("quant", join(recipes, ","), package.index());
    add_option("calibrated", calibrated_.empty() ? "" : text_ ? "yes" : "built-in", package.index());
    add_option("group-size", group_size, package.index());
    decoding_->add_options(package.index());
    return true;
  }

 private:
  // The methods differ only in their tokens.
  const Graph& graph() const { return compilation_.methods.front(); }
  TokenSamples samples(TokenSequences sequences) const { return TokenSamples(std::move(sequences), options_.progress); }

  WeightPlan plan_for(const TargetGroup& group, const Graph& model, std::set<ValueId> outlier_matrices = {}) const {
    WeightPlan::Preference preference{widened_.contains(group.engine) ? 8 : language_.bits, language_.blockwise};
    return {model, group.capabilities, preference, std::move(outlier_matrices)};
  }

  // The engine scales each token's activations as it runs, so only the weights are quantised here.
  Graph with_dynamic_scales(const TargetGroup& group) {
    const WeightPlan plan = plan_for(group, graph());
    if (lowercase(options_.recipe).starts_with("16a")) {
      log::note("on {}, products take 8-bit activations in groups, so {} means q{}", group.engine->name(),
                lowercase(options_.recipe), *language_.bits);
    }
    if (!text_ && (options_.no_calibration || !gains_by_calibration(plan))) return plan.uncalibrated();
    if (!plan.calibrates_any()) {
      log::note("on {} the model's own integers are kept, so --calib has no effect", group.engine->name());
      return plan.uncalibrated();
    }
    // Calibration takes minutes, so `auto` first sees in seconds whether 4 bits have a chance.
    if (!language_.bits && can_widen(group, plan) && trials_.try_emplace(&group, true).first->second)
      return plan.uncalibrated();
    if (!calibrated_.contains(plan.recipe())) {
      const TokenSequences sequences =
          text_ ? within("--calib", [&] { return sequences_of(*text_, tokenizer_, config_.vocab_size); })
                : varied_sequences(std::nullopt, tokenizer_, config_.vocab_size, affordable_sequences(graph()));
      calibrated_[plan.recipe()] = calibrate_decoder(plan, samples(sequences), {nullptr, ""});
    }
    return calibrated_[plan.recipe()];
  }

  // Each activation has one scale for all tokens, which takes rotation (QuaRot), smoothing (SmoothQuant) and a
  // calibration of every range.
  Graph with_static_scales(const TargetGroup& group) {
    const TokenSamples varied = samples(varied_sequences(text_, tokenizer_, config_.vocab_size));
    const Memo memo(
        compilation_.cache,
        formatted("decoder\n{}\n{}\n{}", group.engine->toolchain(), hash_,
                  join(varied.sequences(), " ", [](const auto& tokens) { return hexane::hash(bytes_of(tokens)); })));
    if (!smoothed_) {
      EditedGraph rotated = rotate(graph());
      compilation_.dump("rotate", rotated.applied());
      smoothed_ = smooth(std::move(rotated), varied, memo);
      compilation_.dump("smooth", smoothed_->graph);
    }
    const WeightPlan plan = plan_for(group, smoothed_->graph, smoothed_->outlier_matrices);
    if (!calibrated_.contains(plan.recipe())) calibrated_[plan.recipe()] = calibrate_decoder(plan, varied, memo);
    return calibrated_[plan.recipe()];
  }

  void check(const TargetGroup& group, const WeightPlan& plan) {
    if (group.capabilities.dynamic_scales) return decoding_->check(plan.uncalibrated(), *group.engine);
    group.engine->check_decoder(plan.uncalibrated(), options_);
  }

  bool can_widen(const TargetGroup& group, const WeightPlan& plan) try {
    const WeightPlan widest(graph(), group.capabilities, {8, std::nullopt});
    check(group, widest);
    return widest.total_bits() > plan.total_bits();
  } catch (const Error&) {
    return false;
  }

  // Returns false if the engine's weights are to be widened, or calibrated after their trial, or its coarse head left
  // out.
  bool measure(const TargetGroup& group, const WeightPlan& plan, PackageWriter& package) {
    using Grade = TextAccuracy::Grade;
    std::optional<TextAccuracy> accuracy;
    for (const auto& [position, soc] : group.chips) {
      if (!group.engine->host_is_exact() || position == group.chips.front().first) {
        Session session = open_target(package, position, Device::Kind::kHost, *soc);
        llm::Context context(session);
        accuracy = reference_->compare(context);
        const bool is_trial = trials_.contains(&group) && std::exchange(trials_[&group], false);
        if (is_trial && (!accuracy || accuracy->may_calibrate_well())) return false;
        const Grade grade = accuracy && !language_.bits ? accuracy->grade() : Grade::kGood;
        if (grade != Grade::kGood && can_widen(group, plan)) {
          widened_[group.engine] = formatted(
              "its weights have 8 bits, since with 4 its logits had {}; --quant q4 accepts that", accuracy->text());
          calibrated_.erase(plan.recipe());
          return false;
        }
        if (grade == Grade::kWrong) reject(group, *soc, *accuracy, context);
        if (group.capabilities.dynamic_scales && !decoding_->accept(context, reference_->sequences())) return false;
      }
      index::TargetT& target = *package.index().targets[position];
      std::vector<std::string> notes = plan.notes(soc->required_arch());
      if (group.capabilities.dynamic_scales) notes = concatenated(notes, decoding_->notes());
      target.notes.insert(target.notes.begin(), notes.begin(), notes.end());
      if (widened_.contains(group.engine)) target.notes.push_back(widened_.at(group.engine));
      if (!accuracy) continue;
      target.measured_sqnr = static_cast<float>(accuracy->sqnr);
      target.notes.push_back(formatted("on {}, its logits have {}", target.engine, accuracy->text()));
    }
    return true;
  }

  [[noreturn]] void reject(const TargetGroup& group, const Soc& soc, const TextAccuracy& accuracy,
                           llm::Context& context) {
    const bool is_static = !group.capabilities.dynamic_scales;
    const Graph& in_float = is_static ? smoothed_->graph : graph();
    const std::vector<int32_t>& tokens = reference_->sequences().front();
    const std::set<std::string> names = branch_outputs(in_float);
    const TextTrace trace = is_static
                                ? group.engine->simulate_decoder(with_static_scales(group), soc, tokens, names)
                                : trace_text(context, tokens, [&](const auto& name) { return names.contains(name); });
    std::string advice;
    for (const EngineCompiler* other : all_engines()) {
      if (is_static && other->capabilities(soc, graph()).dynamic_scales)
        advice = formatted("; or try --engine {}, which scales each token apart", other->name());
    }
    fail(
        "for {} on {}, the logits have only {}. The first layer under {} dB is {}. To accept that, name a recipe with "
        "--quant{}",
        soc.name, group.engine->name(), accuracy.text(), kLeastUsableSqnr, first_poor_layer(in_float, tokens, trace),
        advice);
  }

  Compilation& compilation_;
  const CompileOptions& options_ = compilation_.request.options;
  const LanguageRequest& language_ = *compilation_.request.language;
  const std::optional<std::string> text_ =
      options_.calibration == nullptr ? std::nullopt
                                      : std::optional(within("--calib", [&] { return options_.calibration->text(); }));
  const Checkpoint checkpoint_ = open_checkpoint(compilation_.request.model.path, options_.adapters, options_.progress);
  const TransformerConfig& config_ = checkpoint_.config;
  const std::vector<uint8_t> vocabulary_ = checkpoint_.vocabulary();
  const llm::Tokenizer tokenizer_{vocabulary_};
  const uint64_t hash_ = checkpoint_.hash();
  // By default, no more than the model was trained for, beyond which it writes nonsense.
  const int64_t context_ = options_.context.given.value_or(
      config_.context > 1 ? std::min(config_.context, *options_.context) : *options_.context);

  std::optional<DecodePlan> decoding_;
  std::optional<Smoothed> smoothed_;
  std::map<std::string, Graph> calibrated_;               // by recipe
  std::map<const EngineCompiler*, std::string> widened_;  // with the reason
  std::map<const TargetGroup*, bool> trials_;             // of uncalibrated weights; true until it is measured
  std::optional<FloatLogits> reference_;
};

}  // namespace

std::unique_ptr<Model> language_model(Compilation& compilation) { return std::make_unique<LanguageModel>(compilation); }

}  // namespace hexane
