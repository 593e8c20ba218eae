// Labels, one to a line. A name may itself start with a digit or '#', or hold commas, so a form counts only if the
// whole file has it.
#include <algorithm>
#include <cctype>
#include <regex>
#include <set>

#include "app/files/labels.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

using Lines = std::vector<std::string>;

// Comments count only in a file that starts with one: a charset has '#' for a class, and a palette '#ff0000'.
void remove_comments(Lines& lines) {
  static const std::regex blank_comment("#+"), comment(R"(#+\s.*)");
  const auto is_comment = [](const std::string& line) { return std::regex_match(line, comment); };
  const auto body = std::ranges::find_if(
      lines, [&](const std::string& line) { return !is_comment(line) && !std::regex_match(line, blank_comment); });
  if (std::none_of(lines.begin(), body, is_comment)) return;
  lines.erase(lines.begin(), body);
  std::erase_if(lines, is_comment);
}

// Removes the quotes of CSV or of a programming language. None if the text is not quoted.
std::optional<std::string> without_quotes(const std::string& text) {
  static const std::regex quoted(R"re("((?:[^"]|"")+)",?|'([^']+)',?)re"), doubled("\"\"");
  std::smatch match;
  if (!std::regex_match(text, match, quoted)) return std::nullopt;
  return match[1].matched ? std::regex_replace(match.str(1), doubled, "\"") : match.str(2);
}

Lines fields_of(std::string_view line, char delimiter) {
  Lines fields(1);
  for (bool is_quoted = false; const char c : line) {
    is_quoted ^= c == '"';
    if (c == delimiter && !is_quoted) {
      fields.emplace_back();
    } else {
      fields.back() += c;
    }
  }
  for (std::string& field : fields) field = without_quotes(without_blanks(field)).value_or(without_blanks(field));
  return fields;
}

bool is_header(std::string_view line) {
  return is_heading(line, "(id|idx|index|display|names?|labels?|class|classes|category|categories){1,4}");
}

// CSV whose header says which column has the names.
std::optional<Labels> labels_of_table(const Lines& lines, char delimiter) {
  constexpr size_t kMaxColumns = 64;
  const Lines header = fields_of(lines.front(), delimiter);
  if (header.size() < 2 || header.size() > kMaxColumns) return std::nullopt;
  std::vector<Lines> columns(header.size());
  for (const std::string& line : std::span(lines).subspan(1)) {
    const Lines row = fields_of(line, delimiter);
    if (std::ranges::all_of(row, &std::string::empty)) continue;
    if (row.size() != header.size()) return std::nullopt;
    for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
  }
  return labels_of_columns(header, columns);
}

struct Numbering {
  std::vector<NumberedLabel> entries = {};
  bool is_leading = true;
  bool is_marked = true;  // a mark such as ':' parts each number from its name, and not just a space
};

// None unless every line starts with a number, or every line ends with one.
std::optional<Numbering> numbering_of(std::span<const std::string> lines, bool is_leading) {
  static const std::regex leading(R"re("?(\d+)"?(?:( *[:,;=|\t]|[.)] | - )| )\s*(\S.*))re");
  static const std::regex trailing(R"re((.*?\S)(?:( *[:,;=|\t])| )\s*"?(\d+)"?,?)re");
  Numbering numbering{.is_leading = is_leading};
  for (const std::string& line : lines) {
    std::smatch match;
    if (!std::regex_match(line, match, is_leading ? leading : trailing)) return std::nullopt;
    const std::optional<size_t> number = class_number(match.str(is_leading ? 1 : 3));
    const std::string name = match.str(is_leading ? 3 : 1);
    if (!number) return std::nullopt;
    numbering.entries.push_back({*number, without_quotes(name).value_or(name)});
    numbering.is_marked &= match[2].matched;
  }
  return lines.empty() ? std::nullopt : std::optional(numbering);
}

// Whether nearly all names differ without their numbers (ImageNet repeats a few). "1 star" and "2 stars" do not.
bool differ_without_numbers(const std::vector<NumberedLabel>& entries) {
  std::set<std::string> stems;
  for (const auto& [number, name] : entries) stems.insert(name.substr(0, name.size() - (name.ends_with('s') ? 1 : 0)));
  return stems.size() > 1 && stems.size() * 10 >= entries.size() * 9;
}

// Decides whether the lines' numbers are class indices or part of the names.
Labels labels_of_numbered(const Numbering& numbering, const Lines& lines) {
  const std::vector<NumberedLabel>& entries = numbering.entries;
  const bool is_dense = counts_from(0, entries) || counts_from(1, entries);
  const bool is_in_order =
      std::ranges::adjacent_find(entries, std::greater_equal(), &NumberedLabel::number) == entries.end();
  const bool is_numeric = std::ranges::all_of(entries, [](const NumberedLabel& entry) {  // as 16:9 is
    return std::isdigit(static_cast<unsigned char>(entry.name.front())) != 0;
  });
  if (numbering.is_marked && !is_numeric && (is_dense || numbering.is_leading)) {
    Labels labels = labels_by_number(entries);
    if (is_dense) return labels;
    return {labels.names, lines, "its lines are the classes in order, whatever their numbers"};
  }
  if (!differ_without_numbers(entries)) return {lines};
  if (is_dense && !is_in_order && !(numbering.is_marked && counts_from(0, entries))) {
    fail("its numbers, as in '{}', are out of order, and could be the classes' or part of their names; write `0: name`",
         printable(lines.front()));
  }
  if (counts_from(0, entries) || (is_dense && numbering.is_leading && !is_numeric)) {
    log::note(
        "the label '{}' is read as a class's number and a name; to keep such numbers in the names, give a JSON list",
        printable(lines.front()));
    return labels_by_number(entries);
  }
  if (!is_in_order || entries.front().number > 1) return {lines};
  return {lines, labels_by_number(entries).names, "its numbers are the classes', and not part of their names"};
}

// ImageNet's lists put a WordNet synset before each name.
Lines without_synsets(const Lines& lines) {
  static const std::regex synset(R"(n\d{8}[\s,:]+(.+))");
  Lines names;
  for (const std::string& line : lines) {
    std::smatch match;
    if (!std::regex_match(line, match, synset) || class_number(match.str(1))) return lines;
    names.push_back(without_quotes(match.str(1)).value_or(match.str(1)));
  }
  if (numbering_of(names, true)) {
    fail(
        "it has both synsets and numbers, as in '{}', and a model may follow either's order; keep the names alone, in "
        "the model's",
        printable(lines.front()));
  }
  return names;
}

// A spreadsheet quotes only the names that need it.
Lines unquoted(Lines lines) {
  const bool are_all_quoted =
      std::ranges::all_of(lines, [](const std::string& line) { return without_quotes(line).has_value(); });
  for (std::string& line : lines) {
    const std::optional<std::string> name = without_quotes(line);
    if (name && (are_all_quoted || name->find(',') != name->npos)) line = *name;
  }
  return lines;
}

}  // namespace

Labels labels_of_lines(Lines lines) {
  constexpr size_t kMaxLine = 1024;
  for (const std::string& line : lines) {
    if (line.size() > kMaxLine)
      fail("the line '{}' has {} bytes, and the limit is {}; write one name to a line", printable(line), line.size(),
           kMaxLine);
  }
  remove_comments(lines);
  if (lines.empty()) return {};
  for (const char delimiter : {'\t', ';', ','}) {
    if (std::optional<Labels> table = labels_of_table(lines, delimiter)) return std::move(*table);
  }
  lines = without_synsets(lines);
  const Lines body(lines.begin() + 1, lines.end());
  for (const bool is_leading : {true, false}) {
    if (const auto numbering = numbering_of(lines, is_leading)) return labels_of_numbered(*numbering, lines);
    // Whatever comes before class 0 is no class.
    const auto numbering = numbering_of(body, is_leading);
    const bool has_class_0 =
        numbering && counts_from(0, numbering->entries) && differ_without_numbers(numbering->entries);
    if (numbering && is_header(lines.front())) return labels_of_numbered(*numbering, body);
    if (has_class_0)
      return {labels_of_numbered(*numbering, body).names, lines,
              "its first line is no title, and its numbers are part of the names"};
  }
  if (body.empty() && fields_of(lines.front(), ',').size() > 1)
    return {fields_of(lines.front(), ','), lines, "its one line is one name"};
  if (!body.empty() && is_header(lines.front()))
    return {unquoted(lines), unquoted(without_synsets(body)), "its first line is a header"};
  return {unquoted(lines)};
}

}  // namespace hexane
