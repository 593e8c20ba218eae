#include "app/files/labels.h"

#include <algorithm>
#include <regex>
#include <set>

#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// Whether the file is JSON or YAML, rather than a name to a line. Fails for other formats that could pass for lines.
bool is_document(const std::vector<std::string>& lines) {
  constexpr size_t kEnough = 200;
  const auto starting = [](const char* pattern) {
    return [regex = std::regex(pattern)](const std::string& line) {
      return std::regex_search(line.substr(0, kEnough), regex, std::regex_constants::match_continuous);
    };
  };
  // Comments and fences must not hide what follows them.
  const auto first = std::ranges::find_if_not(lines, starting("#|//|```"));
  if (first == lines.end()) return false;
  const std::span rest(first, lines.end());
  for (const auto& [pattern, format] : {std::pair{R"((item:?|\w+)\s*\{\s*($|(id|name|display_name)\s*:))", "a .pbtxt"},
                                        {R"(\w+\s*=\s*(\w*\(|[\[{]))", "source code"},
                                        {R"(<\?xml|<!DOCTYPE|<html)", "XML or a web page"},
                                        {"version https://git-lfs", "a Git LFS pointer"}}) {
    if (starting(pattern)(*first))
      fail("it is {}, which Hexane does not read; write a name to a line, or `0: name`", format);
  }
  // [PAD] is a name, and so are bins such as [0, 10).
  if (rest.size() > 1 && std::ranges::all_of(rest, starting(R"([\[(][^\["']*[\])]$)"))) return false;
  if (starting(R"([\[{])")(*first)) return rest.size() == 1 || !starting(R"([\[{][^\[{"',:]*[\]}])")(*first);
  const std::string known_key = formatted(R"(({}):\s*($|[\[{{#]))", join(kLabelKeys, "|"));
  const std::span items = rest.subspan(starting(R"(\w+:$)")(*first) ? 1 : 0);
  return std::ranges::any_of(rest, starting(known_key.c_str())) ||
         (items.size() > 1 && std::ranges::all_of(items, starting("- |---$|#")));
}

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

std::optional<size_t> class_number(std::string_view text) {
  constexpr size_t kMaxDigits = 6;
  return text.size() <= kMaxDigits ? whole_number<size_t>(text) : std::nullopt;
}

Labels labels_by_number(const std::vector<NumberedLabel>& entries) {
  Labels labels;
  std::vector<bool> is_taken;
  for (const auto& [number, name] : entries) {
    labels.names.resize(std::max(labels.names.size(), number + 1));
    is_taken.resize(labels.names.size());
    if (is_taken[number]) {
      fail("both '{}' and '{}' have the number {}; a class has one name", printable(labels.names[number]),
           printable(name), number);
    }
    labels.names[number] = name;
    is_taken[number] = true;
  }
  if (labels.names.size() == entries.size() + 1 && !is_taken[0]) {
    labels.alternative.assign(labels.names.begin() + 1, labels.names.end());
    labels.supposition = "its number 1 is the model's class 0";
  }
  return labels;
}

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
  std::optional<size_t> doubtful;  // a column that could number the classes in another order, but is not headed so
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

Labels read_labels(const Path& path) {
  constexpr size_t kMaxBytes = 8 << 20;
  if (const size_t size = MappedFile(path).bytes().size(); size > kMaxBytes)
    fail("{} has {}; the limit for labels is {}", path.string(), format_bytes(size), format_bytes(kMaxBytes));
  const std::string text = read_text(path);
  return within(path.string(), [&] {
    std::vector<std::string> lines = lines_of(text);
    std::erase(lines, "");
    Labels labels = is_document(lines) ? labels_of_document(text) : labels_of_lines(std::move(lines));
    if (std::ranges::all_of(labels.names, &std::string::empty))
      fail("it has no labels; it needs a name for each class");
    labels.origin = path.string();
    return labels;
  });
}

}  // namespace hexane
