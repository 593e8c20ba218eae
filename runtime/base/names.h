// Unique names, for a graph's values and for files.
#pragma once

#include <string>
#include <unordered_set>

namespace hexane {

class Names {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  bool contains(const std::string& name) const { return taken_.contains(name); }

  // Takes the wanted name, with a suffix if it is taken already.
  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = wanted + '_' + std::to_string(++suffix_);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  size_t suffix_ = 0;
};

}  // namespace hexane
