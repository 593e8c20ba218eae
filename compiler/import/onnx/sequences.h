#pragma once

#include <unordered_map>

#include "compiler/ir/builder.h"

namespace hexane {

// Follows the sequences whose elements are known at compile time, so that what reads them needs only tensors.
class Sequences {
 public:
  // A sequence is not a value of the graph, so `read` and `written` name the node's first input and output. Returns the
  // tensor that the output equals, if that is known.
  std::optional<ValueId> follow(const Node& node, const std::string& read, const std::string& written, Builder& build);

 private:
  std::unordered_map<std::string, std::vector<ValueId>> elements_;
};

}  // namespace hexane
