#include "runtime/base/names.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace hexane {

std::string Names::unique(const std::string& wish) {
  std::string name = wish;
  while (!taken_.insert(name).second) name = formatted("{}_{}", wish, ++suffix_);
  return name;
}

std::string safe_file_name(std::string name) {
  constexpr size_t kMaxLength = 200;
  constexpr std::string_view kUnsafe = "/\\:*?\"<>|";
  std::ranges::replace_if(name, [&](unsigned char c) { return c < ' ' || kUnsafe.find(c) != kUnsafe.npos; }, '_');
  if (name.empty() || name.starts_with('.')) name.insert(name.begin(), '_');
  return name.substr(0, kMaxLength);
}

std::vector<std::string> result_stems(const Path& folder, std::span<const std::string> names) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", text_of(folder), error.message());
  Names stems;
  for (const std::string& name : names) stems.reserve(name);  // a name that is safe keeps its own file
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    const std::string stem = safe_file_name(name);
    paths.push_back(text_of(folder / path_of(stem == name ? stem : stems.unique(stem))));
  }
  return paths;
}

}  // namespace hexane
