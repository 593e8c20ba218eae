// Viewing containers as bytes, and making one from another.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace hexane {

using Bytes = std::span<const uint8_t>;

template <typename Container>
Bytes bytes_of(const Container& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(*values.data())};
}

template <typename Container>
std::span<uint8_t> writable_bytes_of(Container& values) {
  return {reinterpret_cast<uint8_t*>(values.data()), values.size() * sizeof(*values.data())};
}

// The reverse, for bytes that are aligned for T.
template <typename T, typename Byte>
std::span<T> values_in(std::span<Byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// What `function` gives for each item, in order. It may also be a pointer to a member.
auto map_to_vector(auto&& items, auto function) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (auto&& item : items) results.push_back(std::invoke(function, item));
  return results;
}

template <typename T>
std::vector<T> concatenated(std::vector<T> first, const auto& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace hexane
