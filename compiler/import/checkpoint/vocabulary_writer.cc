#include "compiler/import/checkpoint/vocabulary_writer.h"

#define UTF8PROC_STATIC
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <set>
#include <unordered_map>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe.h"
#include "runtime/text/pretokenizer.h"

namespace hexane {
namespace {

namespace stored = llm::stored;

constexpr size_t kMaxTokenBytes = 4096;

// GPT-2 spells a printable byte as itself, and the rest, in order, from U+0100.
std::optional<std::string> bytes_spelt(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code, size] = first_character(spelling);
    spelling.remove_prefix(size);
    const bool printable = (code > ' ' && code < 0x7f) || (code > 0xa0 && code < 0x100 && code != 0xad);
    if (!printable && (code < 0x100 || code > 0x143)) return std::nullopt;
    bytes += static_cast<char>(printable ? code : code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0xa2 : 0xad);
  }
  return bytes;
}

// Keeps to what Oniguruma and PCRE2 read alike. PCRE2's \s would also match U+180E.
std::string pcre2_pattern(std::string_view source) {
  constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  bool after_count = false;
  for (std::string_view rest = source; !rest.empty();) {
    const auto sees = [&](std::initializer_list<std::string_view> texts) {
      return std::ranges::any_of(texts, [&](std::string_view text) { return rest.starts_with(text); });
    };
    std::string_view token = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    bool alike = true;
    if (sees({"\\p{", "\\P{"})) {
      token = rest.substr(0, rest.find('}') + 1);
      alike = token.size() == 5 || token.size() == 6;  // a general category; PCRE2 extends a script
    } else if (rest[0] == '\\') {
      alike = sees({"\\s", "\\d", "\\r", "\\n", "\\t", "\\f"}) || (token == "\\S" && !in_class) ||
              std::isalnum(static_cast<unsigned char>(token.back())) == 0;
    } else if (in_class) {
      alike = !sees({"[", "&&"});
    } else {
      alike = !sees({"^", "$", "{,", "(*"}) && !(after_count && token == "+") &&
              (!sees({"(?"}) || sees({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}));
    }
    if (!alike) fail("the pattern '{}' has syntax that is not supported, at '{}'", source, rest.substr(0, 12));
    if (token == "\\s" || token == "\\S") {
      result += in_class ? std::string(kSpaces) : formatted("[{}{}]", token == "\\S" ? "^" : "", kSpaces);
    } else {
      result += token;
    }
    in_class = token == "[" || (in_class && token != "]");
    after_count = token == "}";
    rest.remove_prefix(token.size());
  }
  return result;
}

std::vector<int32_t> recomposed(std::vector<int32_t> codes) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  return codes;
}

std::vector<int32_t> decomposed(int32_t code) {
  std::array<int32_t, 8> parts{};
  int unused = 0;
  return {parts.data(),
          parts.data() + utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, &unused)};
}

// utf8proc gives only whole decompositions, so each last step is found by looking for what decomposes to the rest.
flatbuffers::Offset<stored::Nfc> write_nfc(flatbuffers::FlatBufferBuilder& builder) {
  constexpr int32_t kEnd = 0x30000, kHangul = 0xac00, kHangulEnd = 0xd7a4;
  std::vector<stored::CombiningClass> classes;
  std::map<int32_t, std::vector<int32_t>> wholes;
  std::map<std::vector<int32_t>, int32_t> characters;
  for (int32_t code = 0x80; code < kEnd; ++code) {
    if (const int value = utf8proc_get_property(code)->combining_class) classes.emplace_back(code, value);
    const std::vector<int32_t> parts = decomposed(code);
    if (parts[0] == code || (code >= kHangul && code < kHangulEnd)) continue;
    wholes[code] = parts;
    characters.emplace(parts, code);
    if (recomposed(parts) == std::vector{code}) characters[parts] = code;
  }

  std::vector<stored::Decomposition> steps;
  std::map<std::pair<uint32_t, uint32_t>, uint16_t> undone;
  for (const auto& [code, parts] : wholes) {
    const int32_t first = parts.size() <= 2 ? parts[0] : characters.at({parts.begin(), parts.end() - 1});
    const int32_t second = parts.size() > 1 ? parts.back() : 0;
    if (recomposed(parts) == std::vector{code}) undone[{first, second}] = steps.size();
    steps.emplace_back(code, first, second);
  }
  const std::vector compositions = map_to_vector(undone, [](const auto& entry) -> uint16_t { return entry.second; });
  return stored::CreateNfcDirect(builder, &classes, &steps, &compositions);
}

// Python lowers a dotted I to two characters, and a sigma by its place in its word. Those two get 0.
std::vector<stored::Capital> capitals() {
  constexpr int32_t kEnd = 0x20000, kDottedI = 0x130, kSigma = 0x3a3;
  std::vector<stored::Capital> result;
  for (int32_t code = 0; code < kEnd; ++code) {
    if (const int32_t lower = utf8proc_tolower(code); lower != code)
      result.emplace_back(code, code == kDottedI || code == kSigma ? 0 : lower);
  }
  return result;
}

// What trying the template has shown.
struct ChatFormat {
  bool works = true;
  bool joins_system = false;
  std::optional<llm::Token> turn_end = {};
};

void append_number(std::vector<uint8_t>& bytes, uint32_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(number | 0x80);
  bytes.push_back(number);
}

class VocabularyWriter {
 public:
  explicit VocabularyWriter(const TokenizerDescription& description)
      : source_(description), texts_(description.tokens.size()) {
    for (uint32_t id = 0; id < texts_.size(); ++id) read_token(id);
    find_missing_bytes();
    for (const auto& [id, token] : source_.added) {
      if (id >= texts_.size()) texts_.resize(id + 1);
      if (texts_[id].empty()) texts_[id] = source_.byte_level ? token.content : llm::marks_to_spaces(token.content);
      if (token.special) texts_[id].clear();
    }
    if (source_.scores.empty()) {
      for (const auto& [left, right] : source_.merges) add_merge({id_of(left), id_of(right), id_of(left + right)});
    } else {
      derive_merges();
    }
  }

  std::vector<uint8_t> write(const ChatFormat& chat) const {
    flatbuffers::FlatBufferBuilder builder;
    std::vector<uint8_t> text, lengths;
    for (const std::string& token : texts_) {
      text.insert(text.end(), token.begin(), token.end());
      append_number(lengths, token.size());
    }
    std::vector<flatbuffers::Offset<stored::AddedToken>> added;
    added.reserve(source_.added.size());
    for (const auto& [id, token] : source_.added) {
      added.push_back(stored::CreateAddedToken(builder, id, builder.CreateString(token.content), token.normalised,
                                               token.strips_left, token.strips_right,
                                               token.reserved || marks_turns(token.content)));
    }
    const std::vector patterns = map_to_vector(
        source_.patterns, [&](const auto& source) { return builder.CreateString(pcre2_pattern(source)); });
    std::vector<flatbuffers::Offset<stored::Variable>> variables;
    variables.reserve(source_.variables.size());
    for (const auto& [name, value] : source_.variables) {
      variables.push_back(stored::CreateVariableDirect(builder, name.c_str(), value.c_str()));
    }
    std::set<int32_t> ends(source_.ends.begin(), source_.ends.end());
    if (chat.turn_end) ends.insert(*chat.turn_end);
    const std::vector end_list(ends.begin(), ends.end());
    const bool excludes = !source_.exclusive_patterns.empty();
    std::vector lower_case = template_has("lower") ? capitals() : std::vector<stored::Capital>();
    stored::FinishVocabularyBuffer(
        builder, stored::CreateVocabularyDirect(
                     builder, excludes ? 2 : 1, &text, &lengths, &merges_, &characters_, &bytes_, source_.whole_words,
                     &added, source_.nfc ? write_nfc(builder) : 0, source_.space_mark, source_.prefix, &patterns,
                     source_.start ? static_cast<int32_t>(*source_.start) : -1, &end_list,
                     chat.works ? source_.chat_template.c_str() : nullptr, &variables,
                     excludes ? &source_.exclusive_patterns : nullptr, chat.joins_system,
                     lower_case.empty() ? nullptr : &lower_case));
    return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
  }

 private:
  struct Merge {
    uint32_t left, right, result;
  };

  bool template_has(std::string_view text) const { return source_.chat_template.find(text) != std::string::npos; }

  // DeepSeek's models, and some fine-tunes, do not call the tokens of their roles special.
  bool marks_turns(std::string_view token) const {
    return (token.starts_with("<|") || token.starts_with("<\uff5c")) && template_has(token);
  }

  void read_token(uint32_t id) {
    const std::string& spelling = source_.tokens[id];
    if (spelling.empty()) return;
    if (spelling.size() > kMaxTokenBytes) {
      fail("token {} has {} bytes, and the limit is {}", id, spelling.size(), kMaxTokenBytes);
    }
    ids_[spelling] = id;
    if (source_.byte_level) {
      const std::optional<std::string> bytes = bytes_spelt(spelling);
      if (bytes && bytes->size() == 1) bytes_[static_cast<unsigned char>(bytes->front())] = static_cast<int32_t>(id);
      if (!bytes && source_.whole_words && !source_.added.contains(id)) fail("token {} is not spelt in bytes", id);
      texts_[id] = bytes.value_or(spelling);
    } else {
      texts_[id] = llm::marks_to_spaces(spelling);
      if (first_character(spelling).size == spelling.size() && spelling != " ") characters_.push_back(id);
    }
  }

  void find_missing_bytes() {
    if (source_.byte_level) {
      if (!source_.drops_unknown_bytes && std::ranges::count(bytes_, -1) != 0) {
        fail("some bytes have no token, and an unknown token in their place is not supported");
      }
      return;
    }
    id_of(std::string(llm::kSpaceMark));
    for (size_t byte = 0; byte < bytes_.size(); ++byte) {
      const std::string itself(1, static_cast<char>(byte)), fallback = formatted("<0x{:02X}>", byte);
      const uint32_t id = id_of(ids_.contains(itself) && !ids_.contains(fallback) ? itself : fallback);
      bytes_[byte] = static_cast<int32_t>(id);
      texts_[id] = itself;
    }
  }

  uint32_t id_of(const std::string& spelling) const {
    const auto found = ids_.find(spelling);
    if (found == ids_.end()) fail("the vocabulary lacks the token '{}', which its merges or bytes need", spelling);
    return found->second;
  }

  void add_merge(const Merge& merge, bool tied = false) {
    const bool backwards = merge.result < last_result_;
    const uint32_t distance = backwards ? last_result_ - merge.result : merge.result - last_result_;
    append_number(merges_, merge.left);
    append_number(merges_, merge.right);
    append_number(merges_, 4 * distance + (backwards ? 2 : 0) + (tied ? 1 : 0));
    last_result_ = merge.result;
  }

  void derive_merges() {
    std::multimap<float, Merge, std::greater<>> by_score;
    for (uint32_t id = 0; id < source_.tokens.size(); ++id) {
      const std::string_view spelling = source_.tokens[id];
      for (size_t at = 1; at < spelling.size(); ++at) {
        const auto left = ids_.find(spelling.substr(0, at)), right = ids_.find(spelling.substr(at));
        if (left == ids_.end() || right == ids_.end()) continue;
        by_score.emplace(source_.scores.at(id), Merge{left->second, right->second, id});
      }
    }
    std::optional<float> last;
    for (const auto& [score, merge] : by_score) add_merge(merge, std::exchange(last, score) == score);
  }

  const TokenizerDescription& source_;
  std::unordered_map<std::string_view, uint32_t> ids_;
  std::vector<std::string> texts_;
  std::vector<uint32_t> characters_;
  std::vector<int32_t> bytes_ = std::vector(256, -1);
  std::vector<uint8_t> merges_;
  uint32_t last_result_ = 0;
};

constexpr const char* kRules = "Be brief";
constexpr const char* kQuestion = "How many";
constexpr const char* kAnswer = "Forty-two";

// None if the template refuses the messages.
std::optional<std::string> prompt_for(const llm::Tokenizer& tokenizer, const std::vector<llm::Message>& messages) try {
  return tokenizer.chat_prompt(messages, {}).text;
} catch (const Error&) {
  return std::nullopt;
}

// The special token after the answer.
std::optional<llm::Token> turn_end(std::string_view prompt, const TokenizerDescription& description) {
  const size_t at = prompt.rfind(kAnswer);
  if (at == prompt.npos) return std::nullopt;
  const std::string_view after = strip_left(prompt.substr(at + std::strlen(kAnswer)), is_space);
  for (const auto& [id, token] : description.added) {
    if (token.special && after.starts_with(token.content)) return id;
  }
  return std::nullopt;
}

// Some templates insist on a system message, some refuse or drop one, and some take only a first turn.
ChatFormat try_template(const llm::Tokenizer& tokenizer, const TokenizerDescription& description) try {
  const llm::Message rules{"system", kRules}, question{"user", kQuestion}, answer{"assistant", kAnswer};
  const auto has = [](const std::optional<std::string>& prompt, const char* text) {
    return prompt && prompt->find(text) != std::string::npos;
  };
  const std::optional ruled = prompt_for(tokenizer, {rules, question});
  // If both fail, this one's error is the reason.
  const std::optional plain =
      ruled ? prompt_for(tokenizer, {question}) : tokenizer.chat_prompt({&question, 1}, {}).text;
  std::optional turns = prompt_for(tokenizer, {question, answer, question});
  if (!turns) turns = prompt_for(tokenizer, {rules, question, answer, question});
  return {.joins_system = has(plain, kQuestion) && !has(ruled, kRules),
          .turn_end = turn_end(turns.value_or(""), description)};
} catch (const Error& error) {
  log::note("{}; so the model has no chat format, and takes only plain text", error.what());
  return {.works = false};
}

}  // namespace

std::vector<uint8_t> write_vocabulary(const TokenizerDescription& description) {
  const VocabularyWriter writer(description);
  std::vector<uint8_t> draft = writer.write({.works = !description.chat_template.empty()});
  const llm::Tokenizer tokenizer(draft);
  return tokenizer.has_chat_format() ? writer.write(try_template(tokenizer, description)) : draft;
}

}  // namespace hexane
