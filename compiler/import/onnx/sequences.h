#pragma once

#include <unordered_map>

#include "compiler/ir/builder.h"

namespace hexane {

// Follows the sequences whose elements are known at compile time, so that what reads them needs only tensors.
class Sequences {
 public:
  // The node has no value for a sequence, so its first input is left out if it is one, which `read` then names.
  // Returns the tensor that its output equals, if there is one to be had.
  std::optional<ValueId> follow(const Node& node, const std::string& read, const std::string& written, Builder& build);

 private:
  std::unordered_map<std::string, std::vector<ValueId>> elements_;
};

}  // namespace hexane
