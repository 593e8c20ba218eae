// A node's attributes, by name. One that is missing, or of another type, reads as the fallback or as an empty list.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace hexane {

using AttributeValue = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;

struct Attributes : std::map<std::string, AttributeValue, std::less<>> {
  using map::map;

  int64_t integer(std::string_view name, int64_t fallback) const { return get(name, fallback); }
  float real(std::string_view name, float fallback) const { return get(name, fallback); }
  std::string text(std::string_view name, const std::string& fallback) const { return get(name, fallback); }
  std::vector<int64_t> integers(std::string_view name) const { return get(name, std::vector<int64_t>()); }
  std::vector<float> reals(std::string_view name) const { return get(name, std::vector<float>()); }

 private:
  template <typename T>
  T get(std::string_view name, const T& fallback) const {
    const auto found = find(name);
    const T* value = found != end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : fallback;
  }
};

}  // namespace hexane
