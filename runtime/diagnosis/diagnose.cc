// Matches the lines of a log against the table in failures.cc.
#include <algorithm>
#include <array>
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

bool is_code(std::string_view phrase) { return std::isdigit(static_cast<unsigned char>(phrase.front())) != 0; }

// The ways that a log may write a phrase. A code may be in hex, or in decimal with or without a sign.
std::vector<std::string> spellings(std::string_view phrase) {
  if (!is_code(phrase)) return {lowercase(phrase.substr(phrase.starts_with('*') ? 1 : 0))};
  const uint32_t code = std::stoul(std::string(phrase), nullptr, 0);
  return {formatted("{:#x}", code), formatted("{:#010x}", code), std::to_string(code),
          std::to_string(static_cast<int32_t>(code))};
}

// A decimal code counts only after a word that announces one: sizes, times and line numbers are numbers too.
bool has_phrase(const std::string& line, std::string_view phrase) {
  return std::ranges::any_of(spellings(phrase), [&](const std::string& text) {
    if (line.find(text) == line.npos) return false;
    if (!is_code(phrase) || text.starts_with("0x")) return phrase.starts_with('*') || has_words(line, text);
    for (const char* lead : {"error", "err", "code", "status", "failed with", "returned", "context"}) {
      for (const char* separator : {" ", ": ", "=", " = ", ":"}) {
        if (has_words(line, formatted("{}{}{}", lead, separator, text))) return true;
      }
    }
    return false;
  });
}

bool shows(const std::string& line, const Failure& failure, bool by_code) {
  return std::ranges::any_of(failure.signs, [&](const std::vector<std::string_view>& phrases) {
    if (!by_code && phrases.front().find_first_not_of("0123456789") == std::string_view::npos) return false;
    return std::ranges::all_of(phrases, [&](std::string_view phrase) { return has_phrase(line, phrase); });
  });
}

// A prefilter that dismisses most of a bug report's millions of lines: whether the line has any sign's longest phrase.
bool has_clue(std::string_view line) {
  static const auto by_first_byte = [] {
    std::array<std::vector<std::string>, 256> table;
    for (const Failure& failure : known_failures()) {
      for (const std::vector<std::string_view>& phrases : failure.signs) {
        for (std::string& clue : spellings(std::ranges::max(phrases, {}, &std::string_view::size)))
          table[static_cast<unsigned char>(clue[0])].push_back(std::move(clue));
      }
    }
    return table;
  }();
  for (; line.size() > 1; line.remove_prefix(1)) {
    for (const std::string& clue : by_first_byte[static_cast<unsigned char>(line[0])]) {
      if (clue[1] == line[1] && line.starts_with(clue)) return true;
    }
  }
  return false;
}

}  // namespace

const Failure* failure_in(std::string_view text, bool by_code) {
  const std::string line = lowercase(text);
  if (!has_clue(line)) return nullptr;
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
