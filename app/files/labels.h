// The names of a model's classes, from the files that data sets and model zoos ship.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/options.h"

namespace hexane {

// Lines, CSV, JSON or YAML, whatever the file is called.
Labels read_labels(const Path& path);

// The parts of read_labels.
Labels labels_of_lines(std::vector<std::string> lines);
Labels labels_of_document(std::string_view text);
// None unless a heading says which column has the names.
std::optional<Labels> labels_of_columns(const std::vector<std::string>& header,
                                        const std::vector<std::vector<std::string>>& columns);

// Under which a document may have them among other things, in order of preference.
constexpr std::array kLabelKeys{"id2label", "names",   "class_names", "label_names",
                                "labels",   "classes", "categories",  "label2id"};

// Whatever its case and punctuation: "Class ID" matches "classid".
bool is_heading(std::string_view text, const char* pattern);

struct NumberedLabel {
  size_t number;
  std::string name;
};
// None unless it is all digits, and few enough for a class.
std::optional<size_t> class_number(std::string_view text);
Labels labels_by_number(const std::vector<NumberedLabel>& entries);
// Whether the numbers are `first`, `first + 1` and so on, in any order.
bool counts_from(size_t first, const std::vector<NumberedLabel>& entries);

}  // namespace hexane
