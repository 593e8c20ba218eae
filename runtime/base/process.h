#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// A program on the PATH, whose stdin and stdout are ours to write and read.
class Process {
 public:
  // A patient one does not hear Ctrl-C, and so can finish a reply that the user has stopped.
  explicit Process(const std::vector<std::string>& command, bool patient = false);
  Process(const Process&) = delete;
  ~Process();

  // These return false once it has gone.
  bool write(Bytes bytes) const;
  bool read(std::span<uint8_t> bytes) const;

  // Without its line feed. None once it has gone.
  std::optional<std::string> read_line() const;

  struct Ending {
    bool succeeded;
    std::string output;  // that had not been read
    std::string errors;
    int signal = 0;  // that killed it
  };
  // Ends its input, and waits for it.
  Ending finish();

 private:
  TemporaryFolder folder_;
  int socket_ = -1;
  pid_t child_ = 0;
};

}  // namespace hexane
