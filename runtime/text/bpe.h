// Byte-pair encoding of single words.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/text/tokenizer.h"
#include "runtime/text/vocabulary_generated.h"

namespace hexane::llm {

constexpr uint32_t kVocabularyRevision = 2;  // the latest that can be read
constexpr size_t kMaxTokens = size_t{1} << 21;

// Fails, saying that the stored tokenizer is damaged.
void require_intact(bool condition, std::string_view problem);

class Bpe {
 public:
  // The vocabulary must have passed FlatBuffers' verifier. This checks the token ids and lengths in it.
  explicit Bpe(const stored::Vocabulary& vocabulary);

  size_t size() const { return starts_.size() - 1; }
  std::string_view text(Token token) const { return text_.substr(starts_[token], starts_[token + 1] - starts_[token]); }

  // Appends the word's tokens, in n log n.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  struct Merge {
    Token right;
    Token result;
    uint32_t rank;
  };

  void read_merges(Bytes numbers);
  const Merge* find_merge(Token left, Token right) const;
  std::optional<Token> find_text(std::string_view wanted) const;
  void merge(std::vector<Token>& tokens, size_t first) const;

  const stored::Vocabulary& vocabulary_;
  std::string_view text_;
  std::vector<uint32_t> starts_;        // of each token in `text_`
  std::vector<Merge> merges_;           // by left token, then right
  std::vector<uint32_t> merge_starts_;  // of each left token in `merges_`
  std::vector<uint64_t> hashed_;        // sorted; a text's hash in the high half, and its token in the low
};

}  // namespace hexane::llm
