#pragma once

#include <string>
#include <unordered_set>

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

}  // namespace hexane
