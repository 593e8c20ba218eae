#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace hexane::llm {

// A regular expression that splits text into words.
class Pattern {
 public:
  explicit Pattern(std::string_view source);

  // Splits each text, which must be valid UTF-8, into its matches and what lies between them.
  std::vector<std::string_view> split(const std::vector<std::string_view>& texts) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace hexane::llm
