// Qualcomm's plugin runs in a child process, so that its crashes are not the compiler's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/process.h"
#include "runtime/ort/session.h"

namespace hexane::qnn {

class Worker {
 public:
  struct Session {
    Bytes model;
    ort::Options options;  // with a plugin
  };
  struct Outcome {
    std::vector<Tensor> outputs = {};
    std::vector<std::string> errors = {};  // the log's error lines
    std::optional<std::string> failure = {};
    bool crashed = false;
  };

  // Opens the sessions, all at once, and runs the last if there are inputs. The process starts when it is first needed,
  // and again after a crash.
  Outcome perform(std::span<const Session> sessions, const std::vector<Tensor>* inputs = nullptr);

 private:
  std::optional<Process> process_;
};

}  // namespace hexane::qnn
