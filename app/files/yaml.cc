#include "app/files/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/base/file.h"

namespace hexane {
namespace {

class YamlParser {
 public:
  explicit YamlParser(std::string_view text) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, bytes_of(text).data(), text.size());
  }
  YamlParser(const YamlParser&) = delete;
  ~YamlParser() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  // None at the end of a list, a map or the text.
  std::optional<YamlNode> next_node(int depth) {
    constexpr int kMaxDepth = 32;
    advance();
    YamlNode node{.line = event_.start_mark.line + 1};
    if (depth > kMaxDepth) fail("line {} is nested deeper than the limit of {}", node.line, kMaxDepth);
    if (event_.type == YAML_ALIAS_EVENT) fail("line {} has a YAML alias; write its value there", node.line);
    if (event_.type == YAML_SCALAR_EVENT) {
      node.text = as_text({event_.data.scalar.value, event_.data.scalar.length});
      if (const yaml_scalar_style_t style = event_.data.scalar.style; style != YAML_PLAIN_SCALAR_STYLE)
        node.quotes = style == YAML_SINGLE_QUOTED_SCALAR_STYLE ? YamlNode::Quotes::kSingle : YamlNode::Quotes::kOther;
      return node;
    }
    if (event_.type != YAML_SEQUENCE_START_EVENT && event_.type != YAML_MAPPING_START_EVENT) return std::nullopt;
    node.kind = event_.type == YAML_MAPPING_START_EVENT ? YamlNode::Kind::kMap : YamlNode::Kind::kList;
    while (std::optional<YamlNode> child = next_node(depth + 1)) {
      const bool is_key = node.kind == YamlNode::Kind::kMap && node.keys.size() == node.values.size();
      (is_key ? node.keys : node.values).push_back(std::move(*child));
    }
    return node;
  }

 private:
  void advance() {
    constexpr std::array kFraming{YAML_STREAM_START_EVENT, YAML_DOCUMENT_START_EVENT, YAML_DOCUMENT_END_EVENT};
    do {
      yaml_event_delete(&event_);
      if (yaml_parser_parse(&parser_, &event_) == 0) {
        fail("line {} is not valid JSON or YAML: {}", parser_.problem_mark.line + 1,
             parser_.problem != nullptr ? parser_.problem : "out of memory");
      }
    } while (std::ranges::count(kFraming, event_.type) > 0);
  }

  yaml_parser_t parser_{};
  yaml_event_t event_{};
};

// JSON escapes an emoji as a pair of surrogates, which libyaml refuses.
std::string without_surrogates(std::string_view text) {
  constexpr size_t kPair = 12;
  std::string result;
  for (size_t at = 0; (at = text.find("\\u")) != text.npos;) {
    const auto character = nlohmann::json::parse(formatted("\"{}\"", text.substr(at, kPair)), nullptr, false);
    const bool is_pair = lowercase(text.substr(at, 3)) == "\\ud" && character.is_string() &&
                         character.get_ref<const std::string&>().size() == 4;
    result.append(text, 0, at).append(is_pair ? character.get<std::string>() : "\\u");
    text.remove_prefix(std::min(text.size(), at + (is_pair ? kPair : 2)));
  }
  return result.append(text);
}

}  // namespace

const YamlNode* YamlNode::find(std::string_view key) const {
  const auto found = std::ranges::find(keys, key, &YamlNode::text);
  return found != keys.end() ? &values[found - keys.begin()] : nullptr;
}

YamlNode parse_yaml(std::string_view text) {
  const std::string whole = without_surrogates(text);
  YamlParser parser(whole);
  std::optional<YamlNode> root = parser.next_node(0);
  if (!root) fail("it is empty");
  if (const auto second = parser.next_node(0)) fail("line {} starts a second document; keep one", second->line);
  return std::move(*root);
}

}  // namespace hexane
