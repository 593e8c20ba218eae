// The calibration sequences of a language model, and the held-out ones that it is measured on.
#pragma once

#include "compiler/interpreter/tokens.h"
#include "runtime/text/tokenizer.h"

namespace hexane {

// A bounded number of sequences from all over the text, so that a longer text takes no more work.
TokenSequences sequences_of(std::string_view text, const llm::Tokenizer& tokenizer, int64_t vocabulary);

// Sequences of the user's text, if there is any, and always some built-in ones, with a chat among them. Prose alone
// does not show the ranges that code, other scripts or a chat's special tokens bring about. The built-in ones make up
// the `count`, if there are enough.
TokenSequences varied_sequences(const std::optional<std::string>& text, const llm::Tokenizer& tokenizer,
                                int64_t vocabulary, size_t count = 20);

// How many built-in sequences to round a model's weights on. More always help, so a small model gets more.
size_t affordable_sequences(const Graph& model);

// For measuring: up to so many tokens, in sequences that fit the context, of a text that no calibration uses. There
// are none if the vocabulary cannot spell it.
TokenSequences held_out_sequences(const llm::Tokenizer& tokenizer, int64_t vocabulary, size_t context, size_t tokens);

}  // namespace hexane
