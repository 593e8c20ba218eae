// A child process: a program on the PATH, whose stdin and stdout the caller writes and reads.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

class Process {
 public:
  // With `ignores_interrupt`, the child does not get Ctrl-C, and so can finish a reply that the user has stopped.
  explicit Process(const std::vector<std::string>& command, bool ignores_interrupt = false);
  Process(const Process&) = delete;
  ~Process();

  // These return false once the child has gone.
  bool write(Bytes bytes) const;
  bool read(std::span<uint8_t> bytes) const;

  // A line, without its line feed. None once the child has gone.
  std::optional<std::string> read_line() const;

  struct Ending {
    bool succeeded;
    std::string output;  // that had not been read
    std::string errors;
    int signal = 0;  // that killed it
  };
  // Closes the child's stdin, and waits for it to exit.
  Ending finish();

 private:
  TemporaryFolder folder_;
  int socket_ = -1;
  pid_t child_ = 0;
};

}  // namespace hexane
