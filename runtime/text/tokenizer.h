// Text to tokens and back, as `transformers` does it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane::llm {

using Token = int32_t;

// A text that records which bytes a user wrote. Those are untrusted, and never become special tokens.
struct MarkedText {
  static constexpr char kTrusted = 't';
  static constexpr char kUntrusted = 'u';

  MarkedText() = default;
  MarkedText(std::string_view whole, char mark) { append(whole, mark); }

  void append(std::string_view more, char mark) {
    text += more;
    marks.append(more.size(), mark);
  }

  std::string text;
  std::string marks;  // one for each byte
};

struct Message {
  std::string role;  // system, user or assistant
  std::string content;
  std::optional<std::string> name = {};  // of the speaker, which some templates write
};

struct ChatOptions {
  std::optional<bool> thinking = {};  // the template's `enable_thinking`; none leaves it undefined
};

class Tokenizer {
 public:
  // The bytes are checked, and must outlive the tokenizer.
  explicit Tokenizer(Bytes vocabulary);
  ~Tokenizer();

  size_t size() const;

  // Special tokens that the text spells out become those tokens. Nothing is added before or after.
  std::vector<Token> encode(std::string_view text) const;

  // The same, but a special token must be spelt by trusted bytes alone.
  std::vector<Token> encode(const MarkedText& text) const;

  // The BOS token that goes before plain text, if the model has one. A chat template writes its own.
  std::optional<Token> start_token() const;

  // Whether the token ends a text (EOS) or a turn.
  bool ends(Token token) const;

  // A token's bytes, which may be part of a character. Control tokens, and ids beyond size(), have none. The first
  // token of a text loses any space that encoding would have put before it.
  std::string_view piece(Token token, bool first) const;

  bool has_chat_format() const;

  // Applies the chat template, giving the prompt for a reply. Only the template's own text is trusted.
  MarkedText chat_prompt(std::span<const Message> messages, const ChatOptions& options) const;
  std::vector<Token> encode_chat(std::span<const Message> messages, const ChatOptions& options) const {
    return encode(chat_prompt(messages, options));
  }

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace hexane::llm
