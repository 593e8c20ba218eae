#include "runtime/text/tokenizer.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe.h"
#include "runtime/text/pretokenizer.h"
#include "runtime/text/template.h"

namespace hexane::llm {
namespace {

constexpr size_t kMaxPatterns = 16;
constexpr size_t kMaxAddedBytes = 1024;
constexpr size_t kMaxTextBytes = size_t{1} << 28;

std::string_view view(const flatbuffers::String* text) { return {text->c_str(), text->size()}; }

const stored::Vocabulary& verified(Bytes bytes) {
  constexpr size_t kHeaderBytes = 8;
  require_intact(bytes.size() > kHeaderBytes && bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "its size is impossible");
  flatbuffers::Verifier verifier(bytes.data(), bytes.size());
  require_intact(stored::VerifyVocabularyBuffer(verifier), "it is malformed");
  const stored::Vocabulary& vocabulary = *stored::GetVocabulary(bytes.data());
  if (vocabulary.revision() > kVocabularyRevision) {
    fail("the tokenizer has revision {}, and this Hexane reads up to {}; upgrade Hexane", vocabulary.revision(),
         kVocabularyRevision);
  }
  require_intact(vocabulary.space_mark() <= stored::SpaceMark::MAX && vocabulary.prefix() <= stored::Prefix::MAX,
                 "it treats spaces in an unknown way");
  return vocabulary;
}

void require_encodable(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    fail("the text has {}, and the limit is {}; split it", format_bytes(text.size()), format_bytes(kMaxTextBytes));
  }
}

class AddedTokens {
 public:
  struct Entry {
    std::string content;
    const stored::AddedToken* token;
    bool is_special;
  };

  // Where `marked`, a space stands for SentencePiece's mark, which is not white space.
  void assign(std::vector<Entry> entries, bool marked) {
    marked_ = marked;
    entries_ = std::move(entries);
    std::ranges::sort(entries_, {}, &Entry::content);
  }

  // Appends the added tokens in the text, matching leftmost and then longest. Calls `between`, in order, with each
  // segment between them and its offset.
  void split(const MarkedText& whole, std::vector<Token>& tokens, auto between) const {
    const std::string_view text = whole.text, marks = whole.marks;
    const auto stripped = [&](char32_t code) { return code == ' ' ? !marked_ : is_space(code); };
    size_t done = 0;
    for (size_t at = 0; at < text.size() && !entries_.empty();) {
      const Entry* entry = longest_prefix(text.substr(at), marks.substr(at));
      if (entry == nullptr) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(done, at - std::min(at, done));
      if (entry->token->strips_left()) before = strip_right(before, stripped);
      if (!before.empty()) between(before, done);
      tokens.push_back(static_cast<Token>(entry->token->id()));
      at += entry->content.size();
      done = std::max(done, at);
      if (entry->token->strips_right()) done = text.size() - strip_left(text.substr(done), stripped).size();
    }
    if (done < text.size()) between(text.substr(done), done);
  }

 private:
  // Normalising may put a space before a token's own text, and anyone may have written that.
  static bool may_spell(const Entry& entry, std::string_view marks) {
    const size_t first = entry.content.starts_with(' ') ? 1 : 0;
    return !entry.is_special || marks.find(MarkedText::kUntrusted, first) == marks.npos;
  }

  // Each byte narrows the sorted entries, as it would descend a trie.
  const Entry* longest_prefix(std::string_view text, std::string_view marks) const {
    const Entry* longest = nullptr;
    std::span<const Entry> range = entries_;
    for (size_t at = 0; at < text.size() && !range.empty(); ++at) {
      const auto byte_of = [&](std::string_view content) {
        return at < content.size() ? static_cast<unsigned char>(content[at]) : -1;
      };
      range = std::ranges::equal_range(range, byte_of(text), {}, [&](const Entry& e) { return byte_of(e.content); });
      if (!range.empty() && range[0].content.size() == at + 1 && may_spell(range[0], marks.substr(0, at + 1)))
        longest = range.data();
    }
    return longest;
  }

  std::vector<Entry> entries_;
  bool marked_ = false;
};

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(Bytes bytes) : vocabulary(verified(bytes)), bpe(vocabulary) {
    require_intact(vocabulary.patterns()->size() <= kMaxPatterns, "it has too many patterns");
    const auto* exclusive = vocabulary.exclusive_patterns();
    for (const flatbuffers::String* source : *vocabulary.patterns()) {
      patterns.emplace_back(
          view(source), exclusive != nullptr && std::count(exclusive->begin(), exclusive->end(), patterns.size()) != 0);
    }

    std::ranges::sort(end_tokens);
    std::vector<AddedTokens::Entry> raw_entries, normalised_entries;
    size_t total = 0;  // tables may share a string, and so claim more bytes than there are
    for (const stored::AddedToken* token : *vocabulary.added()) {
      const std::string_view content = view(token->content());
      if (content.empty() || content.size() > kMaxAddedBytes) {
        fail("added token {} has {} bytes, and must have 1 to {}", token->id(), content.size(), kMaxAddedBytes);
      }
      require_intact(token->id() < bpe.size() && (total += content.size()) < bytes.size(), "an added token is wrong");
      const auto id = static_cast<Token>(token->id());
      const bool is_special = bpe.text(id).empty() || ends(id) || token->reserved();
      if (token->normalised()) {
        const MarkedText own(content, MarkedText::kTrusted);
        normalised_entries.push_back({normalise(own.text, own.marks).text, token, is_special});
      } else {
        raw_entries.push_back({std::string(content), token, is_special});
      }
    }
    raw.assign(std::move(raw_entries), false);
    normalised.assign(std::move(normalised_entries), vocabulary.space_mark() == stored::SpaceMark::Early);

    require_intact(vocabulary.start() < static_cast<Token>(bpe.size()), "its start token is missing");
  }

  bool ends(Token token) const { return std::ranges::binary_search(end_tokens, token); }

  std::string composed(std::string_view text) const {
    return vocabulary.nfc() != nullptr ? to_nfc(text, *vocabulary.nfc()) : std::string(text);
  }

  // Normalises each run of trusted or untrusted bytes on its own, so that every byte of the result has a mark.
  MarkedText normalise(std::string_view text, std::string_view marks) const {
    MarkedText result(vocabulary.prefix() == stored::Prefix::Always ? " " : "", MarkedText::kTrusted);
    for (size_t at = 0, end = 0; at < text.size(); at = end) {
      end = std::min(marks.find_first_not_of(marks[at], at), text.size());
      const std::string run = composed(text.substr(at, end - at));
      result.append(vocabulary.space_mark() == stored::SpaceMark::Early ? marks_to_spaces(run) : run, marks[at]);
    }
    return result;
  }

  // Encodes normalised text that holds no added token.
  void encode_plain(std::string_view plain, bool at_start, std::vector<Token>& tokens) const {
    std::string text = composed(plain);  // again, for a character that is part trusted and part not
    if (vocabulary.space_mark() == stored::SpaceMark::Late) text = marks_to_spaces(text);
    const bool prefixed = vocabulary.prefix() == stored::Prefix::IfMissing ||
                          (vocabulary.prefix() == stored::Prefix::IfMissingAtStart && at_start);
    if (prefixed && !text.starts_with(' ')) text.insert(0, 1, ' ');

    // Patterns never see stray bytes, which make words of their own.
    const auto is_valid = [](char32_t code) { return code < kStrayByte; };
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view stray = strip_left(rest, is_valid);
      std::vector words{rest.substr(0, rest.size() - stray.size())};
      for (const Pattern& pattern : patterns) words = pattern.split(words);
      rest = strip_left(stray, std::not_fn(is_valid));
      words.push_back(stray.substr(0, stray.size() - rest.size()));
      for (const std::string_view word : words) bpe.encode(word, tokens);
    }
  }

  const stored::Vocabulary& vocabulary;
  Bpe bpe;
  std::vector<Token> end_tokens{vocabulary.ends()->begin(), vocabulary.ends()->end()};  // sorted
  std::vector<Pattern> patterns;
  AddedTokens raw, normalised;
};

Tokenizer::Tokenizer(Bytes vocabulary) : parts_(std::make_unique<Parts>(vocabulary)) {}

Tokenizer::~Tokenizer() = default;

size_t Tokenizer::size() const { return parts_->bpe.size(); }

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  require_encodable(text);
  return encode(MarkedText(text, MarkedText::kTrusted));
}

std::vector<Token> Tokenizer::encode(const MarkedText& text) const {
  require_encodable(text.text);
  std::vector<Token> tokens;
  parts_->raw.split(text, tokens, [&](std::string_view segment, size_t start) {
    const MarkedText normal = parts_->normalise(segment, std::string_view(text.marks).substr(start, segment.size()));
    parts_->normalised.split(normal, tokens, [&](std::string_view plain, size_t offset) {
      parts_->encode_plain(plain, start == 0 && offset == 0, tokens);
    });
  });
  return tokens;
}

std::optional<Token> Tokenizer::start_token() const {
  const Token start = parts_->vocabulary.start();
  return start >= 0 ? std::optional(start) : std::nullopt;
}

bool Tokenizer::ends(Token token) const { return parts_->ends(token); }

std::string_view Tokenizer::piece(Token token, bool first) const {
  if (static_cast<size_t>(token) >= size()) return {};
  const std::string_view text = parts_->bpe.text(token);
  const bool prefixed = first && parts_->vocabulary.prefix() != stored::Prefix::Never && text.starts_with(' ');
  return text.substr(prefixed ? 1 : 0);
}

bool Tokenizer::has_chat_format() const { return parts_->vocabulary.chat_template() != nullptr; }

MarkedText Tokenizer::chat_prompt(std::span<const Message> messages, const ChatOptions& options) const {
  if (!has_chat_format()) fail("the model has no chat format; give it plain text instead");
  std::vector<TemplateVariable> variables;
  for (const stored::Variable* variable : *parts_->vocabulary.variables()) {
    variables.push_back({view(variable->name()), view(variable->value())});
  }
  std::vector<Message> joined;
  if (parts_->vocabulary.joins_system() && messages.size() > 1 && messages[0].role == "system" &&
      messages[1].role == "user") {
    joined = std::vector(messages.begin() + 1, messages.end());
    joined[0].content = messages[0].content + "\n\n" + messages[1].content;
    messages = joined;
  }
  return within("the model's chat template", [&] {
    return render_chat(view(parts_->vocabulary.chat_template()), variables, messages, options,
                       parts_->vocabulary.capitals());
  });
}

}  // namespace hexane::llm
