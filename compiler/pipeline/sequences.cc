#include "compiler/pipeline/sequences.h"

#include "compiler/interpreter/samples.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

constexpr size_t kSequenceLength = 512;
constexpr size_t kMostSequences = 24;
constexpr size_t kFewestTokens = 32;

constexpr std::string_view kBuiltInText =
#include "compiler/pipeline/calibration.txt.inc"
    ;

constexpr std::string_view kHeldOutText =
#include "compiler/pipeline/held_out.txt.inc"
    ;

TokenSequences cut(std::vector<llm::Token> tokens, size_t length, size_t most, const llm::Tokenizer& tokenizer,
                   int64_t vocabulary) {
  std::erase_if(tokens, [&](llm::Token token) { return token >= vocabulary; });
  if (tokens.size() < kFewestTokens)
    fail("it has {}; give at least {}, and better ten thousand", plural(tokens.size(), "token"), kFewestTokens);
  length = std::min(length, tokens.size());
  TokenSequences sequences;
  for (const size_t number : spread(most, tokens.size() / length)) {
    std::vector<int32_t>& sequence =
        sequences.emplace_back(&tokens[number * length], &tokens[number * length] + length);
    if (const std::optional<llm::Token> start = tokenizer.start_token(); start && *start < vocabulary)
      sequence[0] = *start;
  }
  return sequences;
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

TokenSequences sequences_of(std::string_view text, const llm::Tokenizer& tokenizer, int64_t vocabulary) {
  constexpr size_t kEnoughBytes = 16 * kSequenceLength;
  std::vector<llm::Token> tokens;
  if (text.size() <= 2 * kMostSequences * kEnoughBytes) {
    tokens = tokenizer.encode(text);
  } else {
    for (const size_t start : spread(kMostSequences, text.size()))
      std::ranges::copy(tokenizer.encode(text.substr(start, kEnoughBytes)), std::back_inserter(tokens));
  }
  return cut(std::move(tokens), kSequenceLength, kMostSequences, tokenizer, vocabulary);
}

TokenSequences varied_sequences(const std::optional<std::string>& text, const llm::Tokenizer& tokenizer,
                                int64_t vocabulary) {
  constexpr size_t kBesideTheUsers = 4;
  constexpr size_t kAlone = 20;
  TokenSequences sequences =
      text ? within("--calib", [&] { return sequences_of(*text, tokenizer, vocabulary); }) : TokenSequences();
  const size_t wanted = std::max(kBesideTheUsers, kAlone - std::min(kAlone, sequences.size()));
  const TokenSequences own = cut(tokenizer.encode(kBuiltInText), kSequenceLength, wanted, tokenizer, vocabulary);
  for (std::vector<int32_t>& sequence : sequences) {
    const size_t given = std::min(sequence.size(), own.front().size());
    sequence.resize(given);
    sequence.insert(sequence.end(), own.front().begin() + given, own.front().end());
  }
  sequences.insert(sequences.end(), own.begin(), own.end());
  std::vector<llm::Token> chat = chat_tokens(tokenizer);
  std::erase_if(chat, [&](llm::Token token) { return token >= vocabulary; });
  std::ranges::copy(std::span(chat).first(std::min(chat.size(), sequences.back().size())), sequences.back().begin());
  return sequences;
}

// The text has no chat, since any chat starts with the same tokens as the one in calibration.
TokenSequences held_out_sequences(const llm::Tokenizer& tokenizer, int64_t vocabulary, size_t context, size_t tokens) {
  std::vector<llm::Token> text = tokenizer.encode(kHeldOutText);
  std::erase_if(text, [&](llm::Token token) { return token >= vocabulary; });
  text.resize(std::min(text.size(), tokens));
  return text.size() < kFewestTokens ? TokenSequences() : cut(std::move(text), context, tokens, tokenizer, vocabulary);
}

}  // namespace hexane
