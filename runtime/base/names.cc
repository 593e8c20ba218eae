#include "runtime/base/names.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace hexane {

std::string Names::unique(const std::string& wish) {
  std::string name = wish;
  while (!taken_.insert(name).second) name = formatted("{}_{}", wish, ++suffix_);
  return name;
}

std::string safe_file_name(std::string name) {
  constexpr size_t kMaxLength = 200;
  constexpr std::string_view kUnsafe = "/\\:*?\"<>|";
  name = replace_controls(name, '_');
  std::ranges::replace_if(name, [&](char c) { return kUnsafe.find(c) != kUnsafe.npos; }, '_');
  if (name.empty() || name.starts_with('.')) name.insert(name.begin(), '_');
  return name.substr(0, kMaxLength);
}

}  // namespace hexane
