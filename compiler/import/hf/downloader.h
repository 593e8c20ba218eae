// huggingface_hub, in a child process. That library finds the user's token, retries, resumes and fills the cache.
#pragma once

#include <optional>

#include "runtime/base/process.h"
#include "runtime/base/progress.h"

namespace hexane {

class Downloader {
 public:
  // Fails if no Python has huggingface_hub.
  Downloader(std::string repository, Progress progress);

  // The file's place in the cache, or none if the revision has no such file. Unless `is_patient`, it fails as soon as
  // the hub is out of reach.
  std::optional<Path> download(const std::string& revision, const std::string& file, bool is_patient) const;

 private:
  std::string repository_;
  Progress progress_;
  std::unique_ptr<Process> child_;
};

}  // namespace hexane
