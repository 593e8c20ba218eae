#include "compiler/pipeline/passages.h"

#include "compiler/interpreter/observe.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

constexpr size_t kPassageLength = 512;
constexpr size_t kMostPassages = 24;
constexpr size_t kFewestTokens = 32;

constexpr std::string_view kBuiltInText =
#include "compiler/pipeline/calibration.txt.inc"
    ;

constexpr std::string_view kHeldOutText =
#include "compiler/pipeline/held_out.txt.inc"
    ;

Passages cut(std::vector<llm::Token> tokens, size_t length, size_t most, const llm::Tokenizer& tokenizer,
             int64_t vocabulary) {
  std::erase_if(tokens, [&](llm::Token token) { return token >= vocabulary; });
  if (tokens.size() < kFewestTokens)
    fail("it has {}; give at least {}, and better ten thousand", plural(tokens.size(), "token"), kFewestTokens);
  length = std::min(length, tokens.size());
  Passages passages;
  for (const size_t number : spread(most, tokens.size() / length)) {
    std::vector<int32_t>& passage = passages.emplace_back(&tokens[number * length], &tokens[number * length] + length);
    if (const std::optional<llm::Token> start = tokenizer.start_token(); start && *start < vocabulary)
      passage[0] = *start;
  }
  return passages;
}

std::vector<llm::Token> chat_tokens(const llm::Tokenizer& tokenizer) try {
  if (!tokenizer.has_chat_format()) return {};
  const llm::Message turns[] = {{"user", "What is the longest river in Africa?"},
                                {"assistant", "The Nile, which runs for about 6,650 km to the Mediterranean Sea."},
                                {"user", "Thanks! Now write something at length, on any subject."}};
  return tokenizer.encode(tokenizer.chat_prompt(turns, {}));
} catch (const Error& error) {
  log::note("calibrating without a chat: {}", error.what());
  return {};
}

}  // namespace

Passages passages_of(std::string_view text, const llm::Tokenizer& tokenizer, int64_t vocabulary) {
  constexpr size_t kEnoughBytes = 16 * kPassageLength;
  std::vector<llm::Token> tokens;
  if (text.size() <= 2 * kMostPassages * kEnoughBytes) {
    tokens = tokenizer.encode(text);
  } else {
    for (const size_t start : spread(kMostPassages, text.size()))
      std::ranges::copy(tokenizer.encode(text.substr(start, kEnoughBytes)), std::back_inserter(tokens));
  }
  return cut(std::move(tokens), kPassageLength, kMostPassages, tokenizer, vocabulary);
}

Passages varied_passages(const std::optional<std::string>& text, const llm::Tokenizer& tokenizer, int64_t vocabulary) {
  constexpr size_t kBesideTheUsers = 4;
  constexpr size_t kAlone = 20;
  Passages passages = text ? within("--calib", [&] { return passages_of(*text, tokenizer, vocabulary); }) : Passages();
  const size_t wanted = std::max(kBesideTheUsers, kAlone - std::min(kAlone, passages.size()));
  const Passages own = cut(tokenizer.encode(kBuiltInText), kPassageLength, wanted, tokenizer, vocabulary);
  for (std::vector<int32_t>& passage : passages) {
    const size_t given = std::min(passage.size(), own.front().size());
    passage.resize(given);
    passage.insert(passage.end(), own.front().begin() + given, own.front().end());
  }
  passages.insert(passages.end(), own.begin(), own.end());
  std::vector<llm::Token> chat = chat_tokens(tokenizer);
  std::erase_if(chat, [&](llm::Token token) { return token >= vocabulary; });
  std::ranges::copy(std::span(chat).first(std::min(chat.size(), passages.back().size())), passages.back().begin());
  return passages;
}

// It has no chat, since any chat starts with the same tokens as the one in calibration.
Passages held_out_passages(const llm::Tokenizer& tokenizer, int64_t vocabulary, size_t context, size_t tokens) {
  std::vector<llm::Token> text = tokenizer.encode(kHeldOutText);
  std::erase_if(text, [&](llm::Token token) { return token >= vocabulary; });
  text.resize(std::min(text.size(), tokens));
  return text.size() < kFewestTokens ? Passages() : cut(std::move(text), context, tokens, tokenizer, vocabulary);
}

}  // namespace hexane
