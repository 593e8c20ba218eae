// Labels in a table, whose rows are those of a CSV file or the records of a JSON list.
#include <algorithm>
#include <regex>
#include <set>

#include "app/files/labels.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Column = std::vector<std::string>;

bool is_numbers(const Column& column) {
  return std::ranges::all_of(column, [](const std::string& field) { return class_number(field).has_value(); });
}

const Column* find_names(const Column& header, const std::vector<Column>& columns) {
  for (const char* pattern :
       {"displayname", "(class|label|category)?name", "label|class|category", ".+name|description"}) {
    for (size_t i = 0; i < header.size(); ++i) {
      if (is_heading(header[i], pattern) && (is_heading(header[i], ".*name") || !is_numbers(columns[i])))
        return &columns[i];
    }
  }
  return nullptr;
}

}  // namespace

bool is_heading(std::string_view text, const char* pattern) {
  std::string letters = lowercase(text);
  std::erase_if(letters, [](char c) { return std::string_view(" \t_-.,;:#\"").find(c) != std::string_view::npos; });
  return std::regex_match(letters, std::regex(pattern));
}

bool counts_from(size_t first, const std::vector<NumberedLabel>& entries) {
  std::set<size_t> numbers;
  for (const NumberedLabel& entry : entries) numbers.insert(entry.number);
  return numbers.size() == entries.size() && *numbers.begin() == first &&
         *numbers.rbegin() == first + entries.size() - 1;
}

std::optional<Labels> labels_of_columns(const Column& header, const std::vector<Column>& columns) {
  const Column* const names = find_names(header, columns);
  if (names == nullptr || names->empty()) return std::nullopt;

  Labels labels{*names};
  std::optional<size_t> numbers;
  std::optional<size_t> doubtful;  // it could number the classes in another order, but its heading does not say so
  for (size_t i = 0; i < header.size(); ++i) {
    if (&columns[i] == names || !is_numbers(columns[i])) continue;
    std::vector<NumberedLabel> entries;
    entries.reserve(names->size());
    for (const std::string& name : *names) entries.push_back({*class_number(columns[i][entries.size()]), name});
    if (!is_heading(header[i], ".*id|.*idx|.*index|no|num|number|label|class|category|target|")) {
      if ((counts_from(0, entries) || counts_from(1, entries)) &&
          !std::ranges::is_sorted(entries, {}, &NumberedLabel::number))
        doubtful = i;
      continue;
    }
    if (numbers && columns[*numbers] != columns[i]) {
      fail("its columns '{}' and '{}' could each number the classes; keep the model's, and remove the other",
           printable(header[*numbers]), printable(header[i]));
    }
    numbers = i;
    labels = labels_by_number(entries);
  }
  if (doubtful && !numbers) {
    fail("its column '{}' could number the classes; if it does, call it `index`, and otherwise remove it",
         printable(header[*doubtful]));
  }
  return labels;
}

}  // namespace hexane
