// A shell on another machine, through the user's own adb or ssh.
#pragma once

#include <memory>

#include "runtime/base/process.h"

namespace hexane::device {

// As one word of a POSIX shell.
std::string shell_word(std::string_view text);

class Link {
 public:
  static bool is_address(std::string_view name);

  // "adb", "adb:SERIAL" or "ssh:HOST". It finds out what the machine is, and makes Hexane's folder there.
  explicit Link(const std::string& address);

  const std::string& address() const { return address_; }
  const std::string& platform() const { return platform_; }

  // Scripts run in Hexane's folder on the machine.
  void run(const std::string& script, std::string_view action) const;
  std::unique_ptr<Process> start(const std::string& script) const;

  // Copies a file into that folder atomically: `name` is always the old file or the new one, whole.
  void push(const Path& file, const std::string& name) const;

  // Fails, with the cause and the remedy if they are known.
  [[noreturn]] void explain(std::string_view action, const Process::Ending& ending) const;

 private:
  std::vector<std::string> shell(const std::string& script) const;

  std::string address_;
  bool is_adb_;
  std::vector<std::string> tool_;  // with the arguments that choose the machine
  std::string platform_;
  std::string folder_;
};

}  // namespace hexane::device
