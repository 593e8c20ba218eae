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

// A code may be in hex, or in decimal with or without a sign. In decimal it counts only after a word that announces
// one: sizes, times and line numbers are numbers too.
bool has_code(const std::string& line, uint32_t code) {
  if (has_words(line, formatted("{:#x}", code)) || has_words(line, formatted("{:#010x}", code))) return true;
  for (const std::string& number : {std::to_string(code), std::to_string(static_cast<int32_t>(code))}) {
    if (line.find(number) == line.npos) continue;
    for (const char* lead : {"error", "err", "code", "status", "failed with", "returned", "context"}) {
      for (const char* separator : {" ", ": ", "=", " = ", ":"}) {
        if (has_words(line, formatted("{}{}{}", lead, separator, number))) return true;
      }
    }
  }
  return false;
}

bool has_phrase(const std::string& line, std::string_view phrase) {
  if (phrase.starts_with('*')) return line.find(phrase.substr(1)) != line.npos;
  if (std::isdigit(static_cast<unsigned char>(phrase.front())) == 0) return has_words(line, lowercase(phrase));
  return has_code(line, std::stoul(std::string(phrase), nullptr, 0));
}

bool shows(const std::string& line, const Failure& failure, bool by_code) {
  return std::ranges::any_of(failure.signs, [&](const std::vector<std::string_view>& phrases) {
    if (!by_code && phrases.front().find_first_not_of("0123456789") == std::string_view::npos) return false;
    return std::ranges::all_of(phrases, [&](std::string_view phrase) { return has_phrase(line, phrase); });
  });
}

}  // namespace

const Failure* failure_in(std::string_view text, bool by_code) {
  const std::string line = lowercase(text);
  const auto found =
      std::ranges::find_if(known_failures(), [&](const Failure& failure) { return shows(line, failure, by_code); });
  return found != known_failures().end() ? &*found : nullptr;
}

const Failure* diagnose(std::span<const std::string> log) {
  const Failure* symptom = nullptr;
  for (const std::string& line : log) {
    const Failure* found = failure_in(line);
    if (found != nullptr && found->kind != Failure::Kind::kSymptom) return found;
    if (symptom == nullptr) symptom = found;
  }
  return symptom;
}

}  // namespace hexane
