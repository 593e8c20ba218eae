// The names of a model's classes, from the files that data sets and model zoos ship.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

struct Labels {
  std::vector<std::string> names;  // by class; empty for one that a numbered file leaves out

  // Some files can be read in a second way, as when they count from 1. Only the number of classes tells which is meant.
  std::vector<std::string> alternative = {};
  std::string supposition = {};  // of that reading: "its first line is a header"

  auto begin() const { return names.begin(); }
  auto end() const { return names.end(); }
};

// Lines, CSV, JSON or YAML, whatever the file is called.
Labels read_labels(const Path& path);

// The parts of read_labels.
Labels labels_of_lines(std::vector<std::string> lines);
Labels labels_of_document(std::string_view text);

struct NumberedLabel {
  size_t number;
  std::string name;
};
// None unless it is all digits, and few enough for a class.
std::optional<size_t> class_number(std::string_view text);
Labels labels_by_number(const std::vector<NumberedLabel>& entries);

}  // namespace hexane
