#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/base/file.h"
#include "runtime/base/tensor.h"

namespace hexane {

// Where a run saves its outputs: ROOT/Result_<n>/<output>.npy, as Qualcomm's tools lay them out.
class ResultFolders {
 public:
  // Fails if one of the inputs is an earlier run's result there.
  ResultFolders(Path root, std::span<const Path> inputs);

  // Returns each tensor's path, with no extension. The first call removes the earlier run's results, so they outlast a
  // run that fails at its start.
  std::vector<std::string> save(size_t inference, std::span<const std::string> names, std::span<const Tensor> tensors);

  // Says so if a folder that this run did not write is still there, and could be taken for one of its own.
  void note_strangers() const;

 private:
  Path folder_of(size_t inference) const;

  const Path root_;
  std::vector<Path> earlier_;  // files, each before its folder
  size_t count_ = 0;
};

}  // namespace hexane
