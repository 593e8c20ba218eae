#include "compiler/pipeline/language.h"

#include "compiler/engines/hvx/compiler.h"
#include "compiler/engines/hvx/decoder/decoder.h"
#include "compiler/engines/qnn/compiler.h"
#include "compiler/engines/qnn/decoder/decoder.h"
#include "compiler/engines/qnn/decoder/trace.h"
#include "compiler/engines/qnn/plugin/backend.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/pipeline/draft.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/passages.h"
#include "compiler/pipeline/text_accuracy.h"
#include "compiler/pipeline/texts.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/soc/architecture.h"

namespace hexane {
namespace {

// Unasked, no more than the model was trained for, beyond which it writes nonsense.
int64_t context_of(const LanguageRequest& language, const DecoderConfig& config) {
  constexpr int64_t kDefault = 1024;
  return language.context.value_or(config.context > 1 ? std::min(config.context, kDefault) : kDefault);
}

// With the tokens that each takes at once.
std::vector<std::pair<std::string, int64_t>> methods_of(const LanguageRequest& language, int64_t context) {
  constexpr int64_t kGuesses = 4;
  std::vector<std::pair<std::string, int64_t>> methods;
  if (language.mode != index::Mode::Kv) methods.emplace_back("prefill", std::min(language.prefill_tokens, context));
  methods.emplace_back("decode", language.mode == index::Mode::Lookahead ? std::min(1 + kGuesses, context) : 1);
  return methods;
}

// The package is built, measured against float, and built again if `auto` then widens an engine's weights.
class LanguageBuilder {
 public:
  LanguageBuilder(const CompileOptions& options, const Request& request, std::span<const Soc> socs,
                  PackageWriter& package)
      : options_(options), request_(request), language_(*request.language), socs_(socs), package_(package) {}

  void build() && {
    const DecoderConfig& config = checkpoint_->config();
    if (context_ > config.context && config.context > 0)
      log::note("--max-seq-len is {}, but the model was trained on up to {} tokens", context_, config.context);
    if (std::ranges::count(request_.engines, &qnn::compiler()) > 0)
      qnn::check_decoder(config, methods_.front().second, context_, language_.shards);
    add_targets();
    // Without calibration a compile takes seconds, and each token adds to those.
    const size_t tokens = calibrated_ || tamed_ ? 160 : 48;
    const FloatLogits reference(*checkpoint_, held_out_passages(tokenizer_, config.vocabulary, context_, tokens),
                                options_.progress);
    while (!measure_targets(reference)) add_targets();
  }

 private:
  using Grade = TextAccuracy::Grade;

  // What a target was made from.
  struct Source {
    const EngineCompiler* engine;
    const Soc* soc;
    bool can_widen;
    const StaticDecoder* static_weights = nullptr;  // on qnn
  };

  void add_targets() {
    package_ = {};
    sources_.clear();
    recipes_.clear();
    index::IndexT& index = package_.index();
    for (const auto& [name, tokens] : methods_) {
      const Decoder method(*checkpoint_, tokens);
      const Graph& graph = method.graph();
      add_method(name, graph.specs(graph.inputs), graph.specs(graph.outputs), index);
    }
    for (const EngineCompiler* engine : request_.engines) engine == &qnn::compiler() ? add_qnn() : add_hvx();

    index.language_model = std::make_unique<index::LanguageModelT>();
    index.language_model->vocabulary = package_.add_blob(vocabulary_);
    index.language_model->family = checkpoint_->config().family;
    index.language_model->context = context_;
    index.language_model->mode = language_.mode;
    index.language_model->sampling = std::make_unique<index::SamplingT>(checkpoint_->config().sampling);
    describe_model(options_, request_, source_hash_, index);
    add_option("soc", join(socs_, ",", &Soc::name), index);
    add_option("engine", join(request_.engines, ",", &EngineCompiler::name), index);
    add_option("quant", join(recipes_, ","), index);
    add_option("calibrated", calibrated_ ? "yes" : "", index);
    add_option("group-size", group_, index);
  }

  // Returns false if an engine's weights are to be widened.
  bool measure_targets(const FloatLogits& reference) {
    const Draft draft(package_);
    std::optional<TextAccuracy> accuracy;
    for (size_t number = 0; number < sources_.size(); ++number) {
      const Source& source = sources_[number];
      // hvx gives the same bits on every chip.
      if (source.static_weights != nullptr || source.soc == &socs_.front()) {
        Session session = draft.open(number, Device::Kind::kHost, *source.soc);
        llm::Context context(session);
        accuracy = reference.compare(context);
        const Grade grade = accuracy && !language_.bits ? accuracy->grade() : Grade::kGood;
        if (grade != Grade::kGood && source.can_widen) {
          widened_[source.engine] = formatted(
              "its weights have 8 bits, since with 4 its logits had {}; --quant q4 "
              "accepts that",
              accuracy->text());
          return false;
        }
        if (grade == Grade::kWrong) refuse(source, *accuracy, context, reference.passages().front());
      }
      index::TargetT& target = *package_.index().targets[number];
      if (widened_.contains(source.engine)) target.notes.push_back(widened_.at(source.engine));
      if (!accuracy) continue;
      target.measured_sqnr = static_cast<float>(accuracy->sqnr);
      target.notes.push_back(formatted("on {}, its logits have {}", target.engine, accuracy->text()));
    }
    return true;
  }

  [[noreturn]] void refuse(const Source& source, const TextAccuracy& accuracy, llm::Context& context,
                           const std::vector<int32_t>& tokens) const {
    const StaticDecoder* weights = source.static_weights;
    const std::string layer =
        weights != nullptr ? first_poor_layer(weights->checkpoint(), tokens,
                                              qnn::trace_layers(*weights, *source.soc, tokens, is_branch_output))
                           : first_poor_layer(*checkpoint_, tokens, trace_text(context, tokens, is_branch_output));
    fail(
        "for {} on {}, the logits have only {}. The first layer under {} dB is {}. To accept that, name a "
        "recipe with --quant{}",
        source.soc->name, source.engine->name(), accuracy.text(), kLeastUsableSqnr, layer,
        weights != nullptr ? "; or try --engine hvx, which scales each token apart" : "");
  }

  std::optional<int> bits_for(const EngineCompiler& engine) const {
    return widened_.contains(&engine) ? std::optional(8) : language_.bits;
  }

  void add_hvx() {
    DecoderWeights weights(decoder_, bits_for(hvx::compiler()));
    hvx::DecoderCompiler compiler(decoder_, weights, context_, language_.group);
    if (text_ && weights.rounds_any()) {
      calibrated_ = true;
      weights.calibrate(
          within("--calib", [&] { return passages_of(*text_, tokenizer_, decoder_.config().vocabulary); }),
          options_.progress);
    } else if (text_) {
      log::note("on hvx the model's own integers are kept, so --calib has no effect");
    }
    const DecoderWeights widest(decoder_, 8);
    const bool can_widen = widest.bytes() > weights.bytes() && hvx::can_map(decoder_.config(), widest, context_);
    for (const Soc& soc : socs_) {
      sources_.push_back({&hvx::compiler(), &soc, can_widen});
      index::TargetT& target = add_target("hvx", soc, package_.index());
      target.notes = weights.notes();
      for (const auto& [name, tokens] : methods_)
        compiler.add_plan(Decoder(*checkpoint_, tokens), package_, target, options_.progress);
    }
    std::move(compiler).store_weights(package_);
    add_recipe(formatted("q{}", weights.bits()));
    group_ = formatted("{}", language_.group);
  }

  void add_qnn() {
    calibrated_ |= text_.has_value();
    if (!options_.no_cache && !cache_) cache_.emplace(options_.cache_folder);
    const Cache* cache = cache_ ? &*cache_ : nullptr;
    const Passages passages = varied_passages(text_, tokenizer_, decoder_.config().vocabulary);
    const Memo memo(cache, formatted("decoder\n{}\n{}\n{}", qnn::toolchain_identity(), source_hash_,
                                     join(passages, " ", [](const auto& tokens) { return hash(bytes_of(tokens)); })));
    if (!tamed_) tamed_.emplace(*checkpoint_, passages, memo, options_.progress);
    if (widened_.contains(&qnn::compiler()))
      std::erase_if(quantised_, [](const auto& entry) { return entry.first.bits < 8; });

    for (const Soc& soc : socs_) {
      index::TargetT& target = add_target("qnn", soc, package_.index());
      const WeightFormat format = format_for(soc, target.notes);
      const StaticDecoder& weights =
          quantised_.try_emplace(format, *tamed_, format, passages, memo, options_.progress).first->second;
      sources_.push_back({&qnn::compiler(), &soc, format.bits < 8, &weights});
      qnn::compile_decoder({weights, methods_, context_, language_.shards, soc, request_.weight_sharing, cache},
                           package_, target, options_.progress);
      add_recipe(formatted("16a{}w{}", format.bits, format.blockwise ? "_block" : ""));
    }
  }

  // Unasked, a chip without blocks keeps 8 bits, since 4 with one scale for a row lose much.
  WeightFormat format_for(const Soc& soc, std::vector<std::string>& notes) const {
    const bool able = architecture_for(soc.required_arch()).block_weights;
    const int bits = bits_for(qnn::compiler()).value_or(able ? DecoderWeights::default_bits(decoder_) : 8);
    if (bits == 4 && !able && language_.blockwise != false) {
      notes.push_back(formatted("blockwise weights are not known to work on a v{} device{}", *soc.arch,
                                language_.blockwise ? "" : ", so each row has one scale"));
    }
    if (checkpoint_->type_of("model.layers.0.mlp.down_proj.weight").find('Q') != std::string::npos)
      notes.emplace_back("its quantised weights are rounded again, which loses more than starting from float would");
    return {bits, bits == 4 && language_.blockwise.value_or(able)};
  }

  void add_recipe(const std::string& name) {
    if (std::ranges::count(recipes_, name) == 0) recipes_.push_back(name);
  }

  const CompileOptions& options_;
  const Request& request_;
  const LanguageRequest& language_;
  const std::span<const Soc> socs_;
  PackageWriter& package_;
  const std::optional<std::string> text_ =
      options_.calibration == nullptr ? std::nullopt
                                      : std::optional(within("--calib", [&] { return options_.calibration->text(); }));
  const std::unique_ptr<Checkpoint> checkpoint_ = open_checkpoint(request_.model.path, options_.progress);
  const Decoder decoder_{*checkpoint_, 1};
  const std::vector<uint8_t> vocabulary_ = checkpoint_->vocabulary();
  const llm::Tokenizer tokenizer_{vocabulary_};
  const uint64_t source_hash_ = checkpoint_->hash();
  const int64_t context_ = context_of(language_, checkpoint_->config());
  const std::vector<std::pair<std::string, int64_t>> methods_ = methods_of(language_, context_);
  std::optional<Cache> cache_;
  std::optional<TamedCheckpoint> tamed_;
  std::map<WeightFormat, StaticDecoder> quantised_;
  std::map<const EngineCompiler*, std::string> widened_;  // with the reason
  std::vector<Source> sources_;                           // one for each target
  std::vector<std::string> recipes_;
  std::string group_;
  bool calibrated_ = false;
};

}  // namespace

void build_language_model(const CompileOptions& options, const Request& request, const std::vector<Soc>& socs,
                          PackageWriter& package) {
  LanguageBuilder(options, request, socs, package).build();
}

}  // namespace hexane
