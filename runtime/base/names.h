#pragma once

#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// Hands out names that are each used once.
class Names {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  bool contains(const std::string& name) const { return taken_.contains(name); }
  std::string unique(const std::string& wish);

 private:
  std::unordered_set<std::string> taken_;
  size_t suffix_ = 0;
};

// A character that a file name cannot safely have becomes '_'.
std::string safe_file_name(std::string name);

// Creates the folder, and gives a safe path in it for each name, with no extension.
std::vector<std::string> result_stems(const Path& folder, std::span<const std::string> names);

}  // namespace hexane
