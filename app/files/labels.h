// The names of a model's classes, from the files that data sets and model zoos ship.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/options.h"

namespace hexane {

// Reads lines, CSV, JSON or YAML. The contents decide which, not the file's name.
Labels read_labels(const Path& path);

// The parts of read_labels.
Labels labels_of_lines(std::vector<std::string> lines);
Labels labels_of_document(std::string_view text);
// Reads a table: a CSV file's rows, or a JSON list's records. None unless a heading says which column has the names.
std::optional<Labels> labels_of_columns(const std::vector<std::string>& header,
                                        const std::vector<std::vector<std::string>>& columns);

// The keys under which a larger document, such as a config.json, may hold its labels, in order of preference.
constexpr std::array kLabelKeys{"id2label", "names",   "class_names", "label_names",
                                "labels",   "classes", "categories",  "label2id"};

// Whether the text matches the regular expression, ignoring case and punctuation: "Class ID" matches "classid".
bool is_heading(std::string_view text, const char* pattern);

struct NumberedLabel {
  size_t number;
  std::string name;
};
// None unless the text is a number of at most six digits.
std::optional<size_t> class_number(std::string_view text);
Labels labels_by_number(const std::vector<NumberedLabel>& entries);
// Whether the numbers are `first`, `first + 1` and so on, in any order.
bool counts_from(size_t first, const std::vector<NumberedLabel>& entries);

}  // namespace hexane
