// Labels in JSON, YAML or a Python literal.
#include <algorithm>

#include "app/files/labels.h"
#include "app/files/yaml.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using NodeKind = YamlNode::Kind;

// A class's name, from a scalar, a [synset, name] pair, or a record with a field for the name.
std::string label_in(const YamlNode& node) {
  if (node.kind == NodeKind::kList && node.values.size() == 2 && node.values[0].text.starts_with('n') &&
      node.values[0].text.size() == 9 && class_number(node.values[0].text.substr(3))) {
    return label_in(node.values[1]);
  }
  for (const char* key : {"display_name", "name", "label"}) {
    if (const YamlNode* name = node.find(key)) return label_in(*name);
  }
  if (node.kind != NodeKind::kScalar) fail("line {} has a list or a map where a class's name should be", node.line);
  const bool is_bare = node.quotes == YamlNode::Quotes::kNone;
  // u'name', a tuple, or an escape between single quotes.
  if (is_bare ? node.text.starts_with('(') || node.text.starts_with("u'") || node.text.starts_with("b'")
              : node.quotes == YamlNode::Quotes::kSingle && node.text.find('\\') != node.text.npos) {
    fail("line {} has {}, which Python and YAML read differently; save the labels with json.dump", node.line,
         printable(node.text));
  }
  return is_bare && node.text == "null" ? "" : node.text;
}

size_t number_in(const YamlNode& node) {
  const std::optional<size_t> number = class_number(node.text);
  if (!number)
    fail("line {} has '{}' for a class's number, which must be from 0 to 999999", node.line, printable(node.text));
  return *number;
}

// A list of records is a table, with the first one's fields for columns.
Labels labels_of_records(const std::vector<YamlNode>& records) {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> columns;
  constexpr size_t kMaxFields = 64;
  if (records.front().keys.size() > kMaxFields)
    fail("line {} has a record of over {} fields", records.front().line, kMaxFields);
  for (const YamlNode& key : records.front().keys) {
    if (records.front().find(key.text)->kind != NodeKind::kScalar) continue;
    header.push_back(key.text);
    std::vector<std::string>& column = columns.emplace_back();
    for (const YamlNode& record : records) {
      const YamlNode* field = record.find(key.text);
      if (field == nullptr && is_heading(key.text, "name|label|id|index"))
        fail("the record on line {} has no '{}', as the first has", record.line, printable(key.text));
      if (field != nullptr && is_heading(key.text, "id|index")) number_in(*field);
      column.push_back(field == nullptr                           ? ""
                       : field->quotes == YamlNode::Quotes::kNone ? field->text
                                                                  : label_in(*field));
    }
  }
  if (std::optional<Labels> labels = labels_of_columns(header, columns)) return std::move(*labels);
  fail("the record on line {} has no `name`, nor any other field that is known to name a class", records.front().line);
}

Labels labels_of_list(const YamlNode& list) {
  if (!list.values.empty() && list.values.front().kind == NodeKind::kMap) return labels_of_records(list.values);
  Labels labels;
  std::ranges::transform(list.values, std::back_inserter(labels.names), label_in);
  return labels;
}

Labels labels_of_map(const YamlNode& map) {
  const auto is_number = [](const YamlNode& node) { return class_number(node.text).has_value(); };
  const auto is_bare = [](const YamlNode& node) { return node.quotes == YamlNode::Quotes::kNone; };
  // The names may be digits, as the folders of a data set often are. Then the numbers are what is not in quotes.
  const bool is_by_name = std::ranges::all_of(map.values, is_number) &&
                          (!std::ranges::all_of(map.keys, is_number) ||
                           (std::ranges::all_of(map.values, is_bare) && std::ranges::none_of(map.keys, is_bare)));
  if (!is_by_name && std::ranges::none_of(map.keys, is_number)) {
    fail("its map starts with '{}'; it must be from numbers to names or back, or have them in `id2label` or `names`",
         printable(map.keys.front().text));
  }
  std::vector<NumberedLabel> entries;
  entries.reserve(map.keys.size());
  for (size_t i = 0; i < map.keys.size(); ++i) {
    entries.push_back(
        {number_in((is_by_name ? map.values : map.keys)[i]), label_in((is_by_name ? map.keys : map.values)[i])});
  }
  return labels_by_number(entries);
}

}  // namespace

Labels labels_of_document(std::string_view text) {
  const YamlNode root = parse_yaml(text);
  const YamlNode* labels = &root;
  for (const char* key : kLabelKeys) {
    const YamlNode* value = root.find(key);
    if (labels == &root && value != nullptr && value->kind != NodeKind::kScalar) labels = value;
  }
  return labels->kind == NodeKind::kMap ? labels_of_map(*labels) : labels_of_list(*labels);
}

}  // namespace hexane
