#include "compiler/pipeline/sequences.h"

#include "compiler/interpreter/samples.h"
#include "compiler/models/transformer.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

constexpr size_t kSequenceLength = 512;
constexpr size_t kMostSequences = 24;
constexpr size_t kFewestTokens = 32;

// Every kind of text, and every script.
constexpr std::string_view kBuiltInText =
#include "compiler/pipeline/calibration.txt.inc"
    ;

// For a model that can afford more than that.
constexpr std::string_view kExtraText =
#include "compiler/pipeline/calibration_extra.txt.inc"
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

TokenSequences built_in_sequences(size_t most, const llm::Tokenizer& tokenizer, int64_t vocabulary) {
  TokenSequences sequences = cut(tokenizer.encode(kBuiltInText), kSequenceLength, most, tokenizer, vocabulary);
  if (sequences.size() == most) return sequences;
  const size_t length = sequences.front().size();
  TokenSequences extra = cut(tokenizer.encode(kExtraText), length, most - sequences.size(), tokenizer, vocabulary);
  return extra.front().size() == length ? concatenated(std::move(sequences), extra) : sequences;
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
                                int64_t vocabulary, size_t count) {
  constexpr size_t kBesideTheUsers = 4;
  constexpr size_t kForEachChat = 20;
  TokenSequences sequences =
      text ? within("--calib", [&] { return sequences_of(*text, tokenizer, vocabulary); }) : TokenSequences();
  const size_t wanted = std::max(kBesideTheUsers, count - std::min(count, sequences.size()));
  TokenSequences own =
      within("the built-in calibration text", [&] { return built_in_sequences(wanted, tokenizer, vocabulary); });
  for (std::vector<int32_t>& sequence : sequences) {
    const size_t given = std::min(sequence.size(), own.front().size());
    sequence.resize(given);
    sequence.insert(sequence.end(), own.front().begin() + given, own.front().end());
  }
  std::vector<llm::Token> chat = chat_tokens(tokenizer);
  std::erase_if(chat, [&](llm::Token token) { return token >= vocabulary; });
  chat.resize(std::min(chat.size(), own.front().size()));
  for (size_t number = 0; number < own.size(); number += kForEachChat)
    std::ranges::copy(chat, own.rbegin()[number].begin());
  return concatenated(std::move(sequences), own);
}

size_t affordable_sequences(const Graph& model) {
  constexpr double kBudget = 4e12;
  const Graph graph = with_tokens(model, kSequenceLength);
  return affordable(kBudget, work_of({&graph, 1}), 16, 48);
}

// The text has no chat, since any chat starts with the same tokens as the one in calibration.
TokenSequences held_out_sequences(const llm::Tokenizer& tokenizer, int64_t vocabulary, size_t context, size_t tokens) {
  std::vector<llm::Token> text = tokenizer.encode(kHeldOutText);
  std::erase_if(text, [&](llm::Token token) { return token >= vocabulary; });
  text.resize(std::min(text.size(), tokens));
  return text.size() < kFewestTokens ? TokenSequences() : cut(std::move(text), context, tokens, tokenizer, vocabulary);
}

}  // namespace hexane
