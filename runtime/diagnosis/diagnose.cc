#include <algorithm>
#include <cctype>

#include "runtime/base/text.h"
#include "runtime/diagnosis/failures.h"

namespace hexane {
namespace {

bool has_words(std::string_view line, std::string_view phrase) {
  const auto inside_word = [&](size_t at) {
    return at < line.size() && (std::isalnum(static_cast<unsigned char>(line[at])) || line[at] == '_');
  };
  for (size_t at = 0; (at = line.find(phrase, at)) != line.npos; ++at) {
    if (!inside_word(at - 1) && !inside_word(at + phrase.size())) return true;
  }
  return false;
}

// A decimal code counts only after a word that announces one: sizes, times and line numbers are numbers too.
bool has_phrase(const std::string& line, std::string_view phrase) {
  if (phrase.find_first_not_of("0123456789") != phrase.npos) return has_words(line, lowercase(phrase));
  for (const char* lead : {"error", "err", "code", "status", "with"}) {
    for (const char* separator : {" ", ": ", "=", " = ", ":"}) {
      if (has_words(line, formatted("{}{}{}", lead, separator, phrase))) return true;
    }
  }
  return false;
}

bool shows(const std::string& line, const Failure& failure) {
  return std::ranges::any_of(failure.signs, [&](const std::vector<std::string_view>& phrases) {
    return std::ranges::all_of(phrases, [&](std::string_view phrase) { return has_phrase(line, phrase); });
  });
}

}  // namespace

const Failure* diagnose(std::span<const std::string> log) {
  const Failure* symptom = nullptr;
  for (const std::string& original : log) {
    const std::string line = lowercase(original);
    const auto found =
        std::ranges::find_if(known_failures(), [&](const Failure& failure) { return shows(line, failure); });
    if (found == known_failures().end()) continue;
    if (found->kind != Failure::Kind::kSymptom) return &*found;
    if (symptom == nullptr) symptom = &*found;
  }
  return symptom;
}

}  // namespace hexane
