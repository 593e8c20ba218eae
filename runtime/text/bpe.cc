#include "runtime/text/bpe.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "runtime/base/error.h"
#include "runtime/base/utf8.h"

namespace hexane::llm {
namespace {

constexpr Token kNone = -1;

Bytes bytes_in(const flatbuffers::Vector<uint8_t>* vector) { return {vector->data(), vector->size()}; }

uint32_t take_varint(Bytes& bytes) {
  uint32_t number = 0;
  for (int shift = 0;; shift += 7) {
    if (bytes.empty() || shift > 21) require_intact(false, "a number is malformed");
    const uint8_t byte = bytes[0];
    bytes = bytes.subspan(1);
    number |= (byte & 0x7fU) << shift;
    if (byte < 0x80) return number;
  }
}

uint64_t key_of(std::string_view text) { return hash(bytes_of(text)) << 32; }

}  // namespace

void require_intact(bool condition, std::string_view problem) {
  if (!condition) fail("the tokenizer is damaged ({}); compile the model again", problem);
}

Bpe::Bpe(const stored::Vocabulary& vocabulary)
    : vocabulary_(vocabulary), text_(as_text(bytes_in(vocabulary.text()))), starts_{0} {
  for (Bytes lengths = bytes_in(vocabulary.lengths()); !lengths.empty();) {
    starts_.push_back(starts_.back() + take_varint(lengths));
    require_intact(starts_.back() <= text_.size() && size() <= kMaxTokens, "its tokens overrun their text");
  }
  read_merges(bytes_in(vocabulary.merges()));

  require_intact(vocabulary.bytes()->size() == 256, "it has no table of bytes");
  for (const Token token : *vocabulary.bytes()) {
    require_intact(token == kNone || static_cast<size_t>(token) < size(), "a byte's token is missing");
  }
  const auto index = [&](uint32_t token) {
    require_intact(token < size(), "a character's token is missing");
    if (!text(token).empty()) hashed_.push_back(key_of(text(token)) | token);
  };
  for (const uint32_t token : *vocabulary.characters()) {
    require_intact(token >= size() || text(token).size() <= 4, "a character is too long");
    index(token);
  }
  for (uint32_t token = 0; vocabulary.whole_words() && token < size(); ++token) index(token);
  std::ranges::sort(hashed_);
}

void Bpe::read_merges(Bytes numbers) {
  const auto for_each_merge = [&](auto visit) {
    uint32_t result = 0;
    uint32_t rank = 0;
    for (Bytes rest = numbers; !rest.empty();) {
      const uint32_t left = take_varint(rest);
      const uint32_t right = take_varint(rest);
      const uint32_t step = take_varint(rest);
      result = (step & 2) != 0 ? result - step / 4 : result + step / 4;
      rank += 1 - step % 2;
      require_intact(std::max({left, right, result}) < size(), "a merge's token is missing");
      // A special token has no text, and must not be reached by merging that of a message.
      if (text(static_cast<Token>(result)).empty()) continue;
      visit(left, Merge{static_cast<Token>(right), static_cast<Token>(result), rank});
    }
  };
  merge_starts_.resize(size() + 1);
  for_each_merge([&](uint32_t left, const Merge&) { ++merge_starts_[left]; });
  std::partial_sum(merge_starts_.begin(), merge_starts_.end(), merge_starts_.begin());
  merges_.resize(merge_starts_.back());
  for_each_merge([&](uint32_t left, const Merge& merge) { merges_[--merge_starts_[left]] = merge; });
  // Of a pair that is listed twice, `tokenizers` keeps the later.
  const auto before = [](const Merge& a, const Merge& b) {
    return a.right != b.right ? a.right < b.right : a.rank > b.rank;
  };
  for (size_t left = 0; left < size(); ++left) {
    std::sort(merges_.begin() + merge_starts_[left], merges_.begin() + merge_starts_[left + 1], before);
  }
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right) const {
  const Merge* end = merges_.data() + merge_starts_[left + 1];
  const Merge* found = std::ranges::lower_bound(merges_.data() + merge_starts_[left], end, right, {}, &Merge::right);
  return found != end && found->right == right ? found : nullptr;
}

std::optional<Token> Bpe::find_text(std::string_view wanted) const {
  if (hashed_.empty()) return std::nullopt;
  const uint64_t key = key_of(wanted);
  for (auto at = std::ranges::lower_bound(hashed_, key); at != hashed_.end() && *at >> 32 == key >> 32; ++at) {
    if (text(static_cast<Token>(*at)) == wanted) return static_cast<Token>(*at);
  }
  return std::nullopt;
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  if (const auto whole = vocabulary_.whole_words() ? find_text(word) : std::nullopt) return tokens.push_back(*whole);
  const size_t first = tokens.size();
  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_character(word).size);
    word.remove_prefix(character.size());
    if (const auto known = vocabulary_.characters()->size() != 0 ? find_text(character) : std::nullopt) {
      tokens.push_back(*known);
      continue;
    }
    for (const unsigned char byte : character) {
      if (const Token token = vocabulary_.bytes()->Get(byte); token != kNone) tokens.push_back(token);
    }
  }
  if (tokens.size() - first > 1) merge(tokens, first);
}

// The word is a linked list. Pairs wait in a heap by rank and then position, and may be stale when they come out.
void Bpe::merge(std::vector<Token>& tokens, size_t first) const {
  const std::span<Token> word = std::span(tokens).subspan(first);
  const auto end = static_cast<uint32_t>(word.size());
  struct Neighbours {
    uint32_t previous, next;
  };
  std::vector<Neighbours> links(end);
  for (uint32_t at = 0; at < end; ++at) links[at] = {at - 1, at + 1};

  const auto merge_at = [&](uint32_t at) {
    return at < end && word[at] != kNone && links[at].next < end ? find_merge(word[at], word[links[at].next]) : nullptr;
  };
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> waiting;
  const auto offer = [&](uint32_t at) {
    if (const Merge* merge = merge_at(at)) waiting.push(uint64_t{merge->rank} << 32 | at);
  };
  for (uint32_t at = 0; at < end; ++at) offer(at);

  while (!waiting.empty()) {
    const uint64_t best = waiting.top();
    waiting.pop();
    const auto at = static_cast<uint32_t>(best);
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != best >> 32) continue;
    word[at] = merge->result;
    word[links[at].next] = kNone;
    links[at].next = links[links[at].next].next;
    if (links[at].next < end) links[links[at].next].previous = at;
    offer(links[at].previous);
    offer(at);
  }
  tokens.erase(std::remove(tokens.begin() + first, tokens.end(), kNone), tokens.end());
}

}  // namespace hexane::llm
