// YAML, and so JSON and the plainer of Python's lists and dicts.
#pragma once

#include <string>
#include <vector>

namespace hexane {

struct YamlNode {
  enum class Kind { kScalar, kList, kMap };
  enum class Quotes { kNone, kSingle, kOther };

  Kind kind = Kind::kScalar;
  size_t line = 0;
  std::string text = {};  // of a scalar, unconverted: `no` and `1` stay text
  Quotes quotes = Quotes::kNone;
  std::vector<YamlNode> keys = {};  // of a map, in order, including duplicates
  std::vector<YamlNode> values = {};

  // Null unless this is a map with that key.
  const YamlNode* find(std::string_view key) const;
};

// Fails unless the text is one document, without aliases.
YamlNode parse_yaml(std::string_view text);

}  // namespace hexane
