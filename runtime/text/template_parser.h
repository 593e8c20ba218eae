// Parses a Jinja template into a syntax tree.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/utf8.h"

namespace hexane::llm::jinja {

// Each comment gives the node's `text`, in quotes, and its children. Statements come first, then expressions.
enum class NodeKind {
  kBlock,  // statements
  kPrint,  // value
  kIf,     // condition, block, condition, block...
  kFor,    // list of names, items, condition, block, block for no items
  kSet,    // name, list of names or item; value or block
  kMacro,  // "name"; block, keywords
  kBreak,
  kContinue,
  kString,    // "value"
  kNumber,    // "digits", with or without a point
  kConstant,  // "true", "false", "none", or "" for undefined
  kName,      // "name"
  kList,      // values
  kDict,      // key, value, key, value...
  kItem,      // object, key
  kSlice,     // object, start, stop, step
  kChoice,    // value, condition, other value
  kNot,       // value
  kOperator,  // "symbol"; left, right
  kKeyword,   // "name"; value
  kCall,      // "name"; arguments
  kMethod,    // "name"; object, arguments
  kFilter,    // the same
  kTest,      // the same
};

struct Node {
  NodeKind kind;
  std::string text = {};
  std::vector<Node> children = {};
  int height = 0;
};

// Python's str.isspace, which has four characters more than Unicode's White_Space.
inline bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1c && code <= 0x1f); }

// Returns a block.
Node parse(std::string_view source);

}  // namespace hexane::llm::jinja
