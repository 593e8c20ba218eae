#include "compiler/import/checkpoint/vocabulary.h"

#include <array>
#include <nlohmann/json.hpp>

#include "compiler/import/checkpoint/vocabulary_patterns.h"
#include "compiler/import/checkpoint/vocabulary_writer.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"
#include "runtime/text/bpe.h"
#include "runtime/text/pretokenizer.h"

namespace hexane {
namespace {

using Json = nlohmann::json;
using Description = TokenizerDescription;
using llm::stored::Prefix;
using llm::stored::SpaceMark;

// Null if the key is absent. Nothing here copies or prints a JSON value, since deep nesting would overflow the stack.
const Json& field(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found != object.end() ? *found : absent;
}

// An absent list is empty.
const Json& list_at(const Json& object, const std::string& key) {
  const Json& list = field(object, key);
  if (!list.is_null() && !list.is_array()) fail("'{}' should be a list, and is of type {}", key, list.type_name());
  return list;
}

std::string text_of(const Json& value) {
  if (!value.is_null() && !value.is_string()) fail("found a value of type {} in place of a string", value.type_name());
  return value.is_null() ? "" : value.get<std::string>();
}

std::string text_at(const Json& object, const std::string& key) {
  return within(key, [&] { return text_of(field(object, key)); });
}

bool flag_at(const Json& object, const std::string& key, bool otherwise = false) {
  const Json& value = field(object, key);
  if (!value.is_null() && !value.is_boolean()) fail("'{}' should be true or false", key);
  return value.is_null() ? otherwise : value.get<bool>();
}

uint32_t id_of(const Json& value) {
  if (!value.is_number_integer() || value.get<uint64_t>() >= llm::kMaxTokens) {
    fail("a token's id is not a whole number below {}", llm::kMaxTokens);
  }
  return value.get<uint32_t>();
}

void read_merges(const Json& merges, Description& result) {
  for (const Json& merge : merges) {
    if (merge.is_array() && merge.size() == 2) {
      result.merges.emplace_back(text_of(merge[0]), text_of(merge[1]));
      continue;
    }
    const std::string text = text_of(merge);
    const size_t space = text.find(' ', 1);
    if (space == text.npos) fail("the merge '{}' is not two tokens", text);
    result.merges.emplace_back(text.substr(0, space), text.substr(space + 1));
  }
}

[[noreturn]] void unsupported(std::string_view what) {
  fail("{} is not supported; Hexane reads byte-level and SentencePiece-style BPE (docs/tokenizer.md)", what);
}

Json read_json(const Path& path) {
  if (!std::filesystem::exists(path)) return {};
  const MappedFile file(path);
  return within(path.filename().string(), [&] { return Json::parse(file.text()); });
}

// A stage of a tokenizer.json is null, one step, or a sequence of them.
std::vector<const Json*> steps_of(const Json& stage, const std::string& key) {
  std::vector<const Json*> steps;
  if (text_at(stage, "type") == "Sequence") {
    for (const Json& step : list_at(stage, key)) steps.push_back(&step);
  } else if (!stage.is_null()) {
    steps.push_back(&stage);
  }
  return steps;
}

// The runtime does NFC, then the prefix, then the spaces.
void read_normaliser(const Json& stage, Description& result) {
  for (const Json* step : steps_of(stage, "normalizers")) {
    const std::string type = text_at(*step, "type");
    if (type == "NFC") {
      result.nfc = true;
    } else if (type == "Prepend" && text_at(*step, "prepend") == llm::kSpaceMark && result.prefix == Prefix::Never) {
      result.prefix = Prefix::Always;
    } else if (type == "Replace" && text_at(field(*step, "pattern"), "String") == " " &&
               text_at(*step, "content") == llm::kSpaceMark) {
      result.space_mark = SpaceMark::Early;
    } else {
      unsupported(formatted("this '{}' normalizer", type));
    }
  }
}

void read_metaspace(const Json& step, Description& result) {
  const std::string scheme = flag_at(step, "add_prefix_space", true) ? text_at(step, "prepend_scheme") : "never";
  result.space_mark = SpaceMark::Late;
  result.prefix = scheme == "never" ? Prefix::Never : scheme == "first" ? Prefix::IfMissingAtStart : Prefix::IfMissing;
  if (flag_at(step, "split", true)) result.patterns.emplace_back(" [^ ]*");
}

void read_pre_tokenizer(const Json& stage, Description& result) {
  const std::vector<const Json*> steps = steps_of(stage, "pretokenizers");
  const bool marked = result.space_mark != SpaceMark::Never;
  if (!marked && result.prefix != Prefix::Never) unsupported("a 'Prepend' normalizer without 'Replace'");
  for (const Json* step : steps) {
    const std::string type = text_at(*step, "type");
    const std::string pattern = text_at(field(*step, "pattern"), "Regex");
    const std::string behaviour = text_at(*step, "behavior");
    const bool inverted = flag_at(*step, "invert");
    // Gemma splits at spaces, of which its normalizer has left none.
    if (type == "Split" && marked && !inverted && text_at(field(*step, "pattern"), "String") == " ") continue;
    if (type == "Digits") {
      result.patterns.emplace_back(flag_at(*step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split" && !marked && !pattern.empty() &&
               (behaviour == "Isolated" || (behaviour == "Removed" && inverted))) {
      if (behaviour == "Removed") result.exclusive_patterns.push_back(result.patterns.size());
      result.patterns.push_back(pattern);
    } else if (type == "ByteLevel" && !marked && step == steps.back() &&
               (steps.size() == 1 || !flag_at(*step, "add_prefix_space"))) {
      result.byte_level = true;
      if (flag_at(*step, "add_prefix_space")) result.prefix = Prefix::IfMissing;
      if (flag_at(*step, "use_regex", true)) result.patterns.emplace_back(kGpt2Words);
    } else if (type == "Metaspace" && !marked && steps.size() == 1 &&
               text_at(*step, "replacement") == llm::kSpaceMark) {
      read_metaspace(*step, result);
    } else {
      unsupported(formatted("this '{}' pre_tokenizer", type));
    }
  }
  if (!result.byte_level && result.space_mark == SpaceMark::Never) {
    unsupported("a tokenizer with neither 'ByteLevel' nor a mark for spaces");
  }
}

void read_model(const Json& model, Description& result) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_at(model, key).empty()) unsupported(key);
  }
  if (const Json& dropout = field(model, "dropout"); !dropout.is_null() && dropout != 0) unsupported("dropout");
  const bool falls_back = flag_at(model, "byte_fallback");
  result.whole_words = flag_at(model, "ignore_merges");
  result.drops_unknown_bytes = !falls_back && text_at(model, "unk_token").empty();
  if (!result.byte_level && !falls_back) unsupported("SentencePiece-style BPE without byte_fallback");
  if (!result.byte_level && result.whole_words) unsupported("SentencePiece-style BPE with ignore_merges");

  const Json& vocabulary = field(model, "vocab");
  if (!vocabulary.is_object() || vocabulary.empty()) fail("the model has no 'vocab' of tokens and their ids");
  for (auto entry = vocabulary.begin(); entry != vocabulary.end(); ++entry) {
    const uint32_t id = id_of(*entry);
    if (id >= result.tokens.size()) result.tokens.resize(id + 1);
    if (!result.tokens[id].empty()) fail("'{}' and '{}' both have the id {}", result.tokens[id], entry.key(), id);
    result.tokens[id] = entry.key();
  }
  read_merges(list_at(model, "merges"), result);
}

void read_start(const Json& stage, Description& result) {
  for (const Json* step : steps_of(stage, "processors")) {
    const std::string type = text_at(*step, "type");
    if (type == "ByteLevel") continue;
    if (type != "TemplateProcessing") unsupported(formatted("the '{}' post_processor", type));
    for (const Json& part : list_at(*step, "single")) {
      if (part.contains("Sequence")) break;
      const Json& token = field(field(*step, "special_tokens"), text_at(field(part, "SpecialToken"), "id"));
      for (const Json& id : list_at(token, "ids")) {
        if (result.start) unsupported("more than one token before a text");
        result.start = id_of(id);
      }
    }
  }
}

void read_added(const Json& tokenizer, const Json& config, const Json& special_map, Description& result) {
  const Json& vocabulary = field(field(tokenizer, "model"), "vocab");
  std::map<std::string, uint32_t> ids;
  uint32_t next = vocabulary.size();
  // Numbers a token as `tokenizers` does, whatever id the files state: one that is new takes the next.
  const auto add = [&](const Json& token, bool special) -> uint32_t {
    const std::string content = token.is_object() ? text_at(token, "content") : text_of(token);
    if (flag_at(token, "single_word")) unsupported(formatted("single_word, which '{}' has,", content));
    if (const auto known = ids.find(content); known != ids.end() && special) {
      result.added[known->second].reserved = true;
      return known->second;
    }
    const Json& listed = field(vocabulary, content);
    if (!ids.contains(content)) ids[content] = listed.is_null() ? next++ : id_of(listed);
    const uint32_t id = ids[content];
    if (listed.is_null() && id < result.tokens.size() && !result.tokens[id].empty()) {
      fail("the added token '{}' would take the id of '{}'", content, result.tokens[id]);
    }
    special = special || flag_at(token, "special");
    result.added[id] = {content, special, flag_at(token, "normalized", !special), flag_at(token, "lstrip"),
                        flag_at(token, "rstrip")};
    return id;
  };

  for (const Json& token : list_at(tokenizer, "added_tokens")) add(token, false);
  const Json& decoder = field(config, "added_tokens_decoder");
  std::map<std::pair<size_t, std::string>, const Json*> by_id;
  for (auto entry = decoder.begin(); entry != decoder.end(); ++entry)
    by_id[{entry.key().size(), entry.key()}] = &*entry;
  for (const auto& entry : by_id) add(*entry.second, false);

  // `transformers` heeds special_tokens_map.json only beside a configuration too old to list added tokens.
  const auto source = [&](const std::string& key) -> const Json& {
    return special_map.contains(key) && (decoder.is_null() || !config.contains(key)) ? special_map : config;
  };
  for (const std::string name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token"}) {
    const Json& token = field(source(name), name);
    if (token.is_null() || (token.is_string() && text_of(token).empty())) continue;
    const uint32_t id = add(token, true);
    result.variables[name] = result.added[id].content;
    if (name == "eos_token") result.ends.push_back(id);
  }
  for (const std::string key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : field(source(key), key)) add(token, true);
  }
}

std::string read_template(const Path& folder, const Json& config) {
  if (const Path path = folder / "chat_template.jinja"; std::filesystem::exists(path)) return read_text(path);
  if (!field(config, "chat_template").is_array()) return text_at(config, "chat_template");
  for (const Json& named : field(config, "chat_template")) {
    if (text_at(named, "name") == "default") return text_at(named, "template");
  }
  return {};
}

void inherit(const llm::stored::Vocabulary& base, Description& result) {
  result.ends.insert(result.ends.end(), base.ends()->begin(), base.ends()->end());
  if (result.chat_template.empty()) result.chat_template = flatbuffers::GetString(base.chat_template());
}

// GGUF may name just one end token, where a chat model has one for a text and another for a turn.
bool is_usual_end(std::string_view text, bool is_control) {
  constexpr std::array kEnds{"<|endoftext|>", "<|end_of_text|>", "<eos>",   "<|im_end|>",
                             "<|eot_id|>",    "<|eom_id|>",      "<|end|>", "<end_of_turn>"};
  return std::ranges::count(kEnds, text) != 0 || (is_control && text == "</s>");  // to Gemma, that is HTML
}

void read_gguf_tokens(const Json& metadata, Description& result) {
  enum Type { kUnknown = 2, kControl = 3, kUserDefined = 4, kUnused = 5 };
  const Json& tokens = list_at(metadata, "tokenizer.ggml.tokens");
  const Json& types = list_at(metadata, "tokenizer.ggml.token_type");
  if (tokens.empty() || tokens.size() > llm::kMaxTokens) {
    fail("tokenizer.ggml.tokens has {}, and must have 1 to {}", plural(tokens.size(), "token"), llm::kMaxTokens);
  }
  if (!types.is_null() && types.size() != tokens.size()) fail("{} tokens have {} types", tokens.size(), types.size());
  for (uint32_t id = 0; id < tokens.size(); ++id) {
    const std::string text = text_of(tokens[id]);
    const int type = types.is_null() ? 0 : static_cast<int>(id_of(types[id]));
    if (type >= kUnknown && type <= kUserDefined && !text.empty()) result.added[id] = {text, type != kUserDefined};
    result.tokens.push_back(type == kUnused ? "" : text);
    if (result.added.contains(id) && is_usual_end(text, type == kControl)) result.ends.push_back(id);
  }
}

// Phi-3's added tokens swallow the white space after them, which GGUF has no way to say.
void restore_stripping(const Json& metadata, Description& result) {
  const std::string name = lowercase(text_at(metadata, "general.name"));
  if (text_at(metadata, "general.architecture") != "phi3" && name.find("phi-3") == name.npos &&
      name.find("phi3") == name.npos)
    return;
  for (auto& [id, token] : result.added)
    token.strips_right = token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
}

void read_gguf_scores(const Json& scores, Description& result) {
  if (scores.size() != result.tokens.size()) fail("{} tokens have {} scores", result.tokens.size(), scores.size());
  for (const Json& score : scores) {
    if (!score.is_number() || !(std::abs(score.get<double>()) <= std::numeric_limits<float>::max())) {
      fail("token {} has a score that is not a finite number", result.scores.size());
    }
    result.scores.push_back(score.get<float>());
  }
}

}  // namespace

std::vector<uint8_t> vocabulary_of_folder(const Path& folder, Bytes base) {
  return within(formatted("the tokenizer in {}", folder.string()), [&] {
    const Json tokenizer = read_json(folder / "tokenizer.json");
    if (tokenizer.is_null()) fail("there is no tokenizer.json; `save_pretrained` in transformers writes one");
    const Json config = read_json(folder / "tokenizer_config.json");
    const Json& model = field(tokenizer, "model");
    if (const std::string type = text_at(model, "type"); type != "BPE" && !(type.empty() && model.contains("merges"))) {
      unsupported(formatted("the model '{}'", type));
    }

    Description result;
    read_normaliser(field(tokenizer, "normalizer"), result);
    read_pre_tokenizer(field(tokenizer, "pre_tokenizer"), result);
    read_model(model, result);
    read_start(field(tokenizer, "post_processor"), result);
    read_added(tokenizer, config, read_json(folder / "special_tokens_map.json"), result);
    result.chat_template = read_template(folder, config);
    for (const char* file : {"generation_config.json", "config.json"}) {
      const Json settings = read_json(folder / file);
      // A single number iterates as a list of one.
      for (const Json* part : {&settings, &field(settings, "text_config")}) {
        for (const Json& id : field(*part, "eos_token_id")) result.ends.push_back(id_of(id));
      }
      if (!settings.is_null()) break;
    }
    if (!base.empty()) inherit(*llm::stored::GetVocabulary(base.data()), result);
    return write_vocabulary(result);
  });
}

std::vector<uint8_t> vocabulary_of_gguf(const Json& metadata) {
  return within("the tokenizer", [&] {
    const std::string prefix = "tokenizer.ggml.";
    const std::string model = text_at(metadata, prefix + "model");
    if (model != "gpt2" && model != "llama" && model != "gemma4")
      unsupported(formatted("tokenizer.ggml.model '{}'", model));

    Description result;
    result.byte_level = model == "gpt2";
    read_gguf_tokens(metadata, result);
    if (model == "llama") {
      read_gguf_scores(list_at(metadata, prefix + "scores"), result);
      restore_stripping(metadata, result);
    } else {
      read_merges(list_at(metadata, prefix + "merges"), result);
      if (result.merges.empty()) fail("tokenizer.ggml.merges is missing; convert the model again");
    }

    // Where the file is silent, the defaults are llama.cpp's.
    bool starts = true;
    if (result.byte_level) {
      const PreTokenizer rules = find_pre_tokenizer(text_at(metadata, prefix + "pre"));
      result.patterns = rules.patterns;
      result.whole_words = rules.whole_words;
      result.nfc = rules.nfc;
      starts = rules.starts;
    } else {
      result.space_mark = SpaceMark::Early;
      if (flag_at(metadata, prefix + "add_space_prefix", model == "llama")) result.prefix = Prefix::Always;
    }
    result.nfc = flag_at(metadata, prefix + "normalizer.nfc", result.nfc);
    for (const char* key : {"normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"}) {
      if (flag_at(metadata, prefix + key)) unsupported(prefix + key);
    }
    if (const std::string key = prefix + "metaspace.prepend_scheme"; metadata.contains(key)) unsupported(key);
    const auto named = [&](const std::string& name, std::optional<uint32_t> otherwise = {}) {
      const Json& value = field(metadata, prefix + name + "_token_id");
      const auto id = !value.is_null() ? id_of(value) : model == "llama" ? otherwise : std::nullopt;
      if (id && *id >= result.tokens.size()) fail("{}{}_token_id is {}, past the last token", prefix, name, *id);
      return id;
    };
    const auto bos = named("bos", 1), eos = named("eos", 2);
    if (flag_at(metadata, prefix + "add_bos_token", starts)) result.start = bos;
    for (const auto& id : {eos, named("eot"), named("eom")}) {
      if (id) result.ends.push_back(*id);
    }
    for (const auto& [name, id] :
         {std::pair("bos_token", bos), std::pair("eos_token", eos), std::pair("unk_token", named("unknown", 0)),
          std::pair("pad_token", named("padding"))}) {
      if (id) result.variables[name] = result.tokens[*id];
    }
    result.chat_template = text_at(metadata, "tokenizer.chat_template");
    return write_vocabulary(result);
  });
}

}  // namespace hexane
