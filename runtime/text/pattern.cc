// The pre-tokenizer's regular expressions, over PCRE2.
#define PCRE2_CODE_UNIT_WIDTH 8
#define PCRE2_STATIC
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/text/pretokenizer.h"

// PCRE2 calls these only for a pattern that its JIT has compiled, and none is. Defining them keeps the JIT's 240 KB out
// of a static link. They are weak, so that a version which needs more of the JIT still links.
#ifdef __ELF__
#pragma GCC visibility push(hidden)
extern "C" {
int hexane_no_jit() noexcept { return 0; }
[[gnu::weak, gnu::alias("hexane_no_jit")]] int jit_match() noexcept asm("pcre2_jit_match_8");
[[gnu::weak, gnu::alias("hexane_no_jit")]] int jit_free() noexcept asm("_pcre2_jit_free_8");
[[gnu::weak, gnu::alias("hexane_no_jit")]] int jit_size() noexcept asm("_pcre2_jit_get_size_8");
[[gnu::weak, gnu::alias("hexane_no_jit")]] int jit_check() noexcept asm("_pcre2_jit_check_exec_8");
}
#pragma GCC visibility pop
#endif

namespace hexane::llm {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

Pattern::Pattern(std::string_view source, bool is_exclusive) : is_exclusive_(is_exclusive) {
  int error = 0;
  size_t offset = 0;
  constexpr uint32_t kFlags = PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C;
  code_.reset(pcre2_compile(units(source), source.size(), kFlags, &error, &offset, nullptr), pcre2_code_free);
  if (!code_) fail("the tokenizer's pattern '{}' is invalid: {}", source, describe(error));
  uint32_t matches_nothing = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_nothing);
  if (matches_nothing != 0)
    fail("the tokenizer's pattern '{}' can match an empty text, which is not supported", source);
}

std::vector<std::string_view> Pattern::split(const std::vector<std::string_view>& texts) const {
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !limits) throw std::bad_alloc();
  constexpr uint32_t kHeapKilobytes = 16 * 1024;
  pcre2_set_heap_limit(limits.get(), kHeapKilobytes);

  std::vector<std::string_view> words;
  for (const std::string_view text : texts) {
    // A sound pattern backtracks over a run of characters a few times at most.
    pcre2_set_match_limit(limits.get(), std::min<uint64_t>(10'000 + uint64_t{16} * text.size(), UINT32_MAX));
    size_t done = 0;
    while (done < text.size()) {
      const int status = pcre2_match(code_.get(), units(text), text.size(), done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                     match.get(), limits.get());
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) fail("the tokenizer's pattern cannot split this text: {}", describe(status));
      const size_t* found = pcre2_get_ovector_pointer(match.get());
      if (found[0] < done || found[1] <= found[0]) fail("the tokenizer's pattern does not move forward");
      if (found[0] > done && !is_exclusive_) words.push_back(text.substr(done, found[0] - done));
      words.push_back(text.substr(found[0], found[1] - found[0]));
      done = found[1];
    }
    if (done < text.size() && !is_exclusive_) words.push_back(text.substr(done));
  }
  return words;
}

}  // namespace hexane::llm
