// Where a run saves its outputs: ROOT/Result_<n>/<output>.npy, as Qualcomm's tools lay them out.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/base/file.h"
#include "runtime/base/tensor.h"

namespace hexane {

class ResultFolders {
 public:
  // Fails if one of the inputs is an earlier run's result there.
  ResultFolders(Path root, std::span<const Path> inputs);

  // Saves the next inference's outputs, and returns their paths with no extension. The first call removes the earlier
  // run's results, so they outlast a run that fails at its start.
  std::vector<std::string> save(std::span<const std::string> names, std::span<const Tensor> tensors);

  // Saves a picture beside an output. `stem` is one of the paths that `save` returned.
  static void save_picture(const std::string& stem, Bytes png);

  // Removes an earlier run's folders that this run did not reuse, and notes any that must stay for the user's files.
  void finish() const;

 private:
  const Path root_;
  std::vector<Path> earlier_;
  size_t count_ = 0;
};

}  // namespace hexane
