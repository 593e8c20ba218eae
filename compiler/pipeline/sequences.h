// The texts that a language model is calibrated and measured on.
#pragma once

#include "compiler/interpreter/tokens.h"
#include "runtime/text/tokenizer.h"

namespace hexane {

// From all over the text. The work does not grow with a text beyond them.
TokenSequences sequences_of(std::string_view text, const llm::Tokenizer& tokenizer, int64_t vocabulary);

// For fixing the ranges of activations: of the user's text, if there is any, and always some of our own, with a chat
// in it. No text that is only prose shows what code, other scripts or a chat's special tokens bring about.
TokenSequences varied_sequences(const std::optional<std::string>& text, const llm::Tokenizer& tokenizer,
                                int64_t vocabulary);

// For measuring: up to so many tokens, in sequences that fit the context, of a text that no calibration uses. There
// are none if the vocabulary cannot spell it.
TokenSequences held_out_sequences(const llm::Tokenizer& tokenizer, int64_t vocabulary, size_t context, size_t tokens);

}  // namespace hexane
