// A tokenizer as tokenizer.json or GGUF describes it, and how that is written as runtime/text/vocabulary.fbs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/vocabulary_generated.h"

namespace hexane {

struct TokenizerDescription {
  struct Added {
    std::string content;
    bool special = false;  // it decodes to nothing
    bool normalised = false;
    bool strips_left = false;
    bool strips_right = false;
    bool reserved = false;  // the configuration lists it as special, though it may decode to its text
  };

  // Tokens are spelt in GPT-2's alphabet of bytes, or else as SentencePiece spells them.
  bool byte_level = false;
  std::vector<std::string> tokens;  // by id; empty for one that merging never gives
  std::vector<std::pair<std::string, std::string>> merges;
  std::vector<float> scores;  // by id, in place of merges: of any two that make a token, the highest score joins first
  bool whole_words = false;
  bool drops_unknown_bytes = true;

  std::map<uint32_t, Added> added;
  bool nfc = false;
  llm::stored::SpaceMark space_mark = llm::stored::SpaceMark::Never;
  llm::stored::Prefix prefix = llm::stored::Prefix::Never;
  std::vector<std::string> patterns;        // in Oniguruma's syntax, which `tokenizers` uses
  std::vector<uint8_t> exclusive_patterns;  // the indices of those that drop what they do not match

  std::optional<uint32_t> start;
  std::vector<uint32_t> ends;
  std::string chat_template;
  std::map<std::string, std::string> variables;
};

// Also finds the token with which the template ends a turn, and whether it has a system role. A template that does not
// work is left out, with a note.
std::vector<uint8_t> write_vocabulary(const TokenizerDescription& description);

}  // namespace hexane
