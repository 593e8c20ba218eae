// The tokenizer's stages before BPE: normalising a text, and splitting it into words.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/vocabulary_generated.h"

struct pcre2_real_code_8;

namespace hexane::llm {

// Unicode's normal form C. Stray bytes stay as they are. Damaged tables give a wrong text or an error, and no worse.
std::string to_nfc(std::string_view text, const stored::Nfc& tables);

// What SentencePiece writes for a space.
constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

inline std::string marks_to_spaces(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find(kSpaceMark)) != text.npos; text.remove_prefix(at + kSpaceMark.size())) {
    result.append(text, 0, at).push_back(' ');
  }
  return result.append(text);
}

// A regular expression that splits text into words.
class Pattern {
 public:
  explicit Pattern(std::string_view source, bool is_exclusive = false);

  // Splits each text, which must be valid UTF-8, into its matches and, unless exclusive, what lies between them.
  std::vector<std::string_view> split(const std::vector<std::string_view>& texts) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_exclusive_;
};

}  // namespace hexane::llm
