// Unicode normalisation (UAX #15): canonical decomposition, ordering and composition.
#include <algorithm>
#include <ranges>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/utf8.h"
#include "runtime/text/pretokenizer.h"

namespace hexane::llm {
namespace {

struct CodePoint {
  char32_t code;
  uint32_t combining_class;
  uint32_t position;  // marks of one class keep their order
};

// Binary search of sorted keys: the position of `wanted`, or `size` if it is absent.
uint32_t search(uint32_t size, auto wanted, auto key_at) {
  const auto positions = std::views::iota(uint32_t{0}, size);
  const auto found = std::ranges::lower_bound(positions, wanted, {}, key_at);
  return found != positions.end() && key_at(*found) == wanted ? *found : size;
}

template <typename Row>
const Row* row_of(const flatbuffers::Vector<const Row*>& rows, uint32_t code) {
  if (code < 0x80) return nullptr;
  const uint32_t found = search(rows.size(), code, [&](uint32_t i) { return rows[i]->character(); });
  return found < rows.size() ? rows[found] : nullptr;
}

// Hangul syllables are left whole, since they would only be composed again.
void decompose(char32_t code, const stored::Nfc& tables, std::vector<CodePoint>& parts, int depth = 0) {
  constexpr int kMaxDepth = 4;
  const auto add = [&](char32_t part) {
    const stored::CombiningClass* row = row_of(*tables.classes(), part);
    parts.push_back({part, row != nullptr ? row->value() : 0, static_cast<uint32_t>(parts.size())});
  };
  const stored::Decomposition* step = depth < kMaxDepth ? row_of(*tables.decompositions(), code) : nullptr;
  if (step == nullptr) return add(code);
  decompose(step->first(), tables, parts, depth + 1);
  if (step->second() != 0) add(step->second());
}

// 0 if they do not compose.
char32_t composite(uint32_t first, uint32_t second, const stored::Nfc& tables) {
  constexpr uint32_t kSyllable = 0xac00, kLead = 0x1100, kVowel = 0x1161, kTail = 0x11a7;
  constexpr uint32_t kLeads = 19, kVowels = 21, kTails = 28;
  if (second < 0x80) return 0;
  if (first - kLead < kLeads && second - kVowel < kVowels) {
    return kSyllable + ((first - kLead) * kVowels + second - kVowel) * kTails;
  }
  if (first - kSyllable < kLeads * kVowels * kTails && (first - kSyllable) % kTails == 0 && second > kTail &&
      second < kTail + kTails) {
    return first + second - kTail;
  }
  const auto step = [&](uint32_t i) {
    const uint32_t index = tables.compositions()->Get(i);
    if (index >= tables.decompositions()->size()) fail("the tokenizer's Unicode data is damaged; compile it again");
    return tables.decompositions()->Get(index);
  };
  const uint32_t size = tables.compositions()->size();
  const uint32_t found = search(size, std::pair(first, second),
                                [&](uint32_t i) { return std::pair(step(i)->first(), step(i)->second()); });
  return found < size ? step(found)->character() : 0;
}

}  // namespace

std::string to_nfc(std::string_view text, const stored::Nfc& tables) {
  std::vector<CodePoint> parts;
  while (!text.empty()) {
    const Character character = first_character(text);
    decompose(character.code, tables, parts);
    text.remove_prefix(character.size);
  }

  for (auto run = parts.begin(); run != parts.end();) {
    const auto end = std::ranges::find(run, parts.end(), 0U, &CodePoint::combining_class);
    std::ranges::sort(run, end, {},
                      [](const CodePoint& part) { return std::pair(part.combining_class, part.position); });
    run = end == parts.end() ? end : end + 1;
  }

  size_t kept = 0;
  CodePoint* starter = nullptr;
  for (const CodePoint part : parts) {
    if (starter != nullptr && (starter == &parts[kept - 1] || parts[kept - 1].combining_class < part.combining_class)) {
      if (const char32_t code = composite(starter->code, part.code, tables)) {
        starter->code = code;
        continue;
      }
    }
    if (part.combining_class == 0) starter = &parts[kept];
    parts[kept++] = part;
  }
  parts.resize(kept);

  std::string result;
  for (const CodePoint& part : parts) append_character(result, part.code);
  return result;
}

}  // namespace hexane::llm
