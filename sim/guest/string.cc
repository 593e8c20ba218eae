// These move eight bytes at a time, as a device's do, because their packets count as the skel's.
#include "sim/guest/system.h"

namespace {

using Word [[gnu::may_alias]] = uint64_t;

uint32_t misalignment(const void* address) { return reinterpret_cast<uintptr_t>(address) % sizeof(Word); }

// `from` may have any alignment. No word is read unless it holds a wanted byte.
void copy_words(Word* to, const uint8_t* from, size_t count) {
  const uint32_t shift = 8 * misalignment(from);
  const auto* words = reinterpret_cast<const Word*>(from - misalignment(from));
  if (shift == 0) {
    for (size_t i = 0; i < count; ++i) to[i] = words[i];
  } else {
    for (size_t i = 0; i < count; ++i) to[i] = words[i] >> shift | words[i + 1] << (64 - shift);
  }
}

}  // namespace

void* memcpy(void* to, const void* from, size_t size) {
  auto* out = static_cast<uint8_t*>(to);
  const auto* in = static_cast<const uint8_t*>(from);
  size_t done = 0;
  for (; done < size && misalignment(out + done) != 0; ++done) out[done] = in[done];
  const size_t words = (size - done) / sizeof(Word);
  copy_words(reinterpret_cast<Word*>(out + done), in + done, words);
  for (done += words * sizeof(Word); done < size; ++done) out[done] = in[done];
  return to;
}

void* __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void* to, const void* from, size_t size) {
  return memcpy(to, from, size);
}

void* memmove(void* to, const void* from, size_t size) {
  // This memcpy runs forwards, which is right unless the destination starts inside the source.
  if (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from) >= size) return memcpy(to, from, size);
  for (size_t i = size; i > 0; --i) static_cast<uint8_t*>(to)[i - 1] = static_cast<const uint8_t*>(from)[i - 1];
  return to;
}

void* memset(void* to, int value, size_t size) {
  auto* out = static_cast<uint8_t*>(to);
  size_t done = 0;
  for (; done < size && misalignment(out + done) != 0; ++done) out[done] = value;
  const Word pattern = static_cast<uint8_t>(value) * 0x0101010101010101ULL;
  const size_t words = (size - done) / sizeof(Word);
  for (size_t i = 0; i < words; ++i) reinterpret_cast<Word*>(out + done)[i] = pattern;
  for (done += words * sizeof(Word); done < size; ++done) out[done] = value;
  return to;
}

int memcmp(const void* left, const void* right, size_t size) {
  const auto* a = static_cast<const uint8_t*>(left);
  const auto* b = static_cast<const uint8_t*>(right);
  for (size_t i = 0; i < size; ++i) {
    if (a[i] != b[i]) return a[i] - b[i];
  }
  return 0;
}

size_t strlen(const char* text) {
  size_t length = 0;
  while (text[length] != 0) ++length;
  return length;
}

int strcmp(const char* left, const char* right) { return memcmp(left, right, strlen(left) + 1); }
