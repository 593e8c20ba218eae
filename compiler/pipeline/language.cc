#include "compiler/pipeline/language.h"

#include "compiler/engines/hvx/decoder.h"
#include "compiler/engines/qnn/backend.h"
#include "compiler/engines/qnn/compiler.h"
#include "compiler/engines/qnn/decoder.h"
#include "compiler/formats/llm/open.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/passages.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/soc/architecture.h"

namespace hexane {
namespace {

// With the tokens that each takes at once.
std::vector<std::pair<std::string, int64_t>> methods_of(const LanguageRequest& language) {
  constexpr int64_t kGuesses = 4;
  std::vector<std::pair<std::string, int64_t>> methods;
  if (language.mode != index::Mode::Kv)
    methods.emplace_back("prefill", std::min(language.prefill_tokens, language.context));
  methods.emplace_back("decode",
                       language.mode == index::Mode::Lookahead ? std::min(1 + kGuesses, language.context) : 1);
  return methods;
}

class LanguageBuilder {
 public:
  LanguageBuilder(const CompileOptions& options, const Request& request, std::span<const Soc> socs,
                  PackageWriter& package)
      : options_(options), request_(request), language_(*request.language), socs_(socs), package_(package) {}

  void build() && {
    const DecoderConfig& config = checkpoint_->config();
    if (language_.context > config.context && config.context > 0) {
      log::note("the model was trained on up to {} tokens, so it may write nonsense before it reaches {}",
                config.context, language_.context);
    }
    if (std::ranges::count(request_.engines, &qnn::compiler()) > 0)
      qnn::check_decoder(config, methods_.front().second, language_.context, language_.shards);

    index::IndexT& index = package_.index();
    for (const auto& [name, tokens] : methods_) {
      const Decoder method(*checkpoint_, tokens);
      const Graph& graph = method.graph();
      add_method(name, graph.specs(graph.inputs), graph.specs(graph.outputs), index);
    }
    for (const EngineCompiler* engine : request_.engines) engine == &qnn::compiler() ? add_qnn() : add_hvx();

    index.language_model = std::make_unique<index::LanguageModelT>();
    index.language_model->vocabulary = package_.add_blob(vocabulary_);
    index.language_model->family = config.family;
    index.language_model->context = language_.context;
    index.language_model->mode = language_.mode;
    describe_model(options_, request_, source_hash_, index);
    add_option("soc", join(socs_, ",", &Soc::name), index);
    add_option("engine", join(request_.engines, ",", &EngineCompiler::name), index);
    add_option("quant", join(recipes_, ","), index);
    add_option("calibrated", calibrated_ ? "yes" : "", index);
    add_option("group-size", group_, index);
  }

 private:
  void add_hvx() {
    DecoderWeights weights(decoder_, language_.bits);
    hvx::DecoderCompiler compiler(decoder_, weights, language_.context, language_.group);
    if (text_ && weights.rounds_any()) {
      calibrated_ = true;
      weights.calibrate(
          within("--calib",
                 [&] { return passages_of(*text_, llm::Tokenizer(vocabulary_), decoder_.config().vocabulary); }),
          options_.progress);
    } else if (text_) {
      log::note("on hvx the model's own integers are kept, so --calib has no effect");
    }
    for (const Soc& soc : socs_) {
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
    const std::optional<Cache> kept = options_.use_cache ? std::optional(Cache(options_.cache_folder)) : std::nullopt;
    const Cache* cache = kept ? &*kept : nullptr;
    const Passages passages = varied_passages(text_, llm::Tokenizer(vocabulary_), decoder_.config().vocabulary);
    const Memo memo(cache, formatted("decoder\n{}\n{}\n{}", qnn::toolchain_identity(), source_hash_,
                                     join(passages, " ", [](const auto& tokens) { return hash(bytes_of(tokens)); })));
    const TamedCheckpoint tamed(*checkpoint_, passages, memo, options_.progress);

    std::map<WeightFormat, StaticDecoder> quantised;
    for (const Soc& soc : socs_) {
      index::TargetT& target = add_target("qnn", soc, package_.index());
      const WeightFormat format = format_for(soc, target.notes);
      const StaticDecoder& weights =
          quantised.try_emplace(format, tamed, format, passages, memo, options_.progress).first->second;
      qnn::compile_decoder(
          {weights, methods_, language_.context, language_.shards, soc, request_.weight_sharing, cache}, package_,
          target, options_.progress);
      add_recipe(formatted("16a{}w{}", format.bits, format.blockwise ? "_block" : ""));
    }
  }

  // Unasked, a chip without blocks keeps 8 bits, since 4 with one scale for a row lose much.
  WeightFormat format_for(const Soc& soc, std::vector<std::string>& notes) const {
    const bool able = architecture_for(soc.required_arch()).block_weights;
    const int bits = language_.bits.value_or(able ? DecoderWeights::default_bits(decoder_) : 8);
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
      options_.calibration.empty()
          ? std::nullopt
          : std::optional(within("--calib", [&] { return calibration_text(options_.calibration); }));
  const std::unique_ptr<Checkpoint> checkpoint_ = open_checkpoint(options_.model, options_.progress);
  const Decoder decoder_{*checkpoint_, 1};
  const std::vector<uint8_t> vocabulary_ = checkpoint_->vocabulary();
  const uint64_t source_hash_ = checkpoint_->hash();
  const std::vector<std::pair<std::string, int64_t>> methods_ = methods_of(language_);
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
