#include "compiler/quant/recipe.h"

#include <fnmatch.h>

#include <ranges>

namespace hexane {

bool Override::matches(const std::string& node) const {
  return node == pattern || fnmatch(pattern.c_str(), node.c_str(), 0) == 0;
}

const Recipe* Goal::override_for(const std::string& node) const {
  for (const Override& candidate : overrides | std::views::reverse) {
    if (candidate.matches(node)) return &candidate.recipe;
  }
  return nullptr;
}

}  // namespace hexane
