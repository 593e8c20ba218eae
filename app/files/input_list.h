// Finding the files that users give as inputs and as calibration data.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// The files of one inference.
struct SampleFiles {
  enum class Kind { kImage, kNpy, kNpz, kRaw };
  struct File {
    Path path;
    Kind kind;
    std::string input = {};  // the input's name; empty if the file's position chooses the input
  };
  std::vector<File> files;

  std::string name() const;
};

// A folder stands for the images and arrays in and below it, in order of name, and each once however many links
// lead to it. Fails if it has none.
std::vector<SampleFiles> list_samples(const std::vector<Path>& paths);

// For a model with state. If the samples are in order of name, step10 is put after step9; any other order is kept.
std::vector<SampleFiles> in_order_of_time(std::vector<SampleFiles> samples);

// Files that hold one step each are one sequence as long as this holds.
bool share_folder(const SampleFiles& a, const SampleFiles& b);

// Reads qnn-net-run's and ExecuTorch's format: a line for each inference, of `path` or `name:=path`.
std::vector<SampleFiles> read_input_list(const Path& list);

// As list_samples, but a text file is an input list.
std::vector<SampleFiles> list_calibration_samples(const std::vector<Path>& paths);

}  // namespace hexane
