#include "compiler/pipeline/language.h"

#include <set>

#include "compiler/engines/hvx/decoder.h"
#include "compiler/formats/labels.h"
#include "compiler/formats/llm/open.h"
#include "compiler/pipeline/header.h"
#include "compiler/quant/observe.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/llm/tokenizer.h"

namespace hexane {
namespace {

// A folder stands for the .txt files in and below it.
std::string calibration_text(const std::vector<Path>& paths) {
  std::string text;
  for (const Path& path : paths) {
    std::set<Path> files;
    if (!std::filesystem::is_directory(path)) {
      files.insert(path);
    } else {
      for (const Path& file : std::filesystem::recursive_directory_iterator(path)) {
        if (lowercase(file.extension().string()) == ".txt" && !file.filename().string().starts_with('.'))
          files.insert(file);
      }
      if (files.empty()) fail("{} holds no .txt file", path.string());
    }
    for (const Path& file : files) text += read_text(file);
  }
  return text;
}

// Passages of equal length, from all over the text. The work does not grow with a text beyond them.
std::vector<std::vector<int32_t>> passages_of(std::string_view text, const llm::Tokenizer& tokenizer,
                                              int64_t vocabulary) {
  constexpr size_t kLength = 512;
  constexpr size_t kMostPassages = 24;
  constexpr size_t kFewestTokens = 32;
  constexpr size_t kEnoughBytes = 16 * kLength;
  std::vector<llm::Token> tokens;
  if (text.size() <= 2 * kMostPassages * kEnoughBytes) {
    tokens = tokenizer.encode(text);
  } else {
    for (const size_t start : spread(kMostPassages, text.size()))
      std::ranges::copy(tokenizer.encode(text.substr(start, kEnoughBytes)), std::back_inserter(tokens));
  }
  std::erase_if(tokens, [&](llm::Token token) { return token >= vocabulary; });
  if (tokens.size() < kFewestTokens)
    fail("it has {}; give at least {}, and better ten thousand", plural(tokens.size(), "token"), kFewestTokens);

  const size_t length = std::min(kLength, tokens.size());
  std::vector<std::vector<int32_t>> passages;
  for (const size_t number : spread(kMostPassages, tokens.size() / length)) {
    std::vector<int32_t>& passage = passages.emplace_back(&tokens[number * length], &tokens[number * length] + length);
    if (const std::optional<llm::Token> start = tokenizer.start_token(); start && *start < vocabulary)
      passage[0] = *start;
  }
  return passages;
}

// With the tokens that each takes at once.
std::vector<std::pair<std::string, int64_t>> methods_of(const LanguageRequest& language, int64_t context) {
  constexpr int64_t kGuesses = 4;
  std::vector<std::pair<std::string, int64_t>> methods;
  if (language.mode != index::Mode::Kv) methods.emplace_back("prefill", std::min(language.prefill_tokens, context));
  methods.emplace_back("decode", language.mode == index::Mode::Lookahead ? std::min(1 + kGuesses, context) : 1);
  return methods;
}

}  // namespace

void build_language_model(const CompileOptions& options, const Request& request, const std::vector<Soc>& socs,
                          PackageWriter& package) {
  const LanguageRequest& language = *request.language;
  const std::string text = within("--calib", [&] { return calibration_text(options.calibration); });
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(options.model, options.progress);
  const DecoderConfig& config = checkpoint->config();
  if (language.context > config.context && config.context > 0) {
    log::note("the model was trained on up to {} tokens, so it may write nonsense before it reaches {}", config.context,
              language.context);
  }

  const Decoder decoder(*checkpoint, 1);
  DecoderWeights weights(decoder, language.bits);
  hvx::DecoderCompiler compiler(decoder, weights, language.context, language.group);
  std::vector<uint8_t> vocabulary = checkpoint->vocabulary();
  const bool calibrates = !options.calibration.empty() && weights.rounds_any();
  if (calibrates) {
    weights.calibrate(
        within("--calib", [&] { return passages_of(text, llm::Tokenizer(vocabulary), config.vocabulary); }),
        options.progress);
  } else if (!options.calibration.empty()) {
    log::note("the model's own integers are kept, so --calib has no effect");
  }

  index::IndexT& index = package.index();
  for (const Soc& soc : socs) add_target("hvx", soc, index).notes = weights.notes();
  for (const auto& [name, tokens] : methods_of(language, language.context)) {
    const Decoder method(*checkpoint, tokens);
    add_method(name, method.graph().specs(method.graph().inputs), method.graph().specs(method.graph().outputs), index);
    for (const auto& target : index.targets) compiler.add_plan(method, package, *target, options.progress);
  }
  std::move(compiler).store_weights(package);

  index.language_model = std::make_unique<index::LanguageModelT>();
  index.language_model->vocabulary = package.add_blob(std::move(vocabulary));
  index.language_model->family = config.family;
  index.language_model->context = language.context;
  index.language_model->mode = language.mode;
  describe_model(options, request, checkpoint->hash(), index);
  add_option("soc", join(socs, ",", &Soc::name), index);
  add_option("engine", "hvx", index);
  add_option("quant", formatted("q{}", weights.bits()), index);
  add_option("calibrated", calibrates ? "yes" : "", index);
  add_option("group-size", formatted("{}", language.group), index);
}

}  // namespace hexane
