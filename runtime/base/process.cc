#include "runtime/base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "runtime/base/error.h"

namespace hexane {

// A socket rather than pipes, since writing to one can be told not to raise SIGPIPE.
Process::Process(const std::vector<std::string>& command, bool ignores_interrupt) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    fail("cannot make a socket: {}", std::strerror(errno));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (folder_.path() / "errors").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  sigset_t blocked;
  sigemptyset(&blocked);
  if (ignores_interrupt) sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::vector words = map_to_vector(command, [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  words.push_back(nullptr);
  const int error = posix_spawnp(&child_, words[0], &files, &attributes, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail("cannot start {0}: {1}; install {0}, and put it on the PATH", command[0], std::strerror(error));
  }
  socket_ = ends[0];
}

Process::~Process() {
  close(socket_);
  if (child_ != 0) TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
}

bool Process::write(Bytes bytes) const {
  for (ssize_t sent = 0; !bytes.empty(); bytes = bytes.subspan(sent)) {
    sent = TEMP_FAILURE_RETRY(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) return false;
  }
  return true;
}

bool Process::read(std::span<uint8_t> bytes) const {
  for (ssize_t received = 0; !bytes.empty(); bytes = bytes.subspan(received)) {
    received = TEMP_FAILURE_RETRY(recv(socket_, bytes.data(), bytes.size(), 0));
    if (received <= 0) return false;
  }
  return true;
}

std::optional<std::string> Process::read_line() const {
  std::string line;
  for (uint8_t byte = 0; read({&byte, 1}); line += static_cast<char>(byte)) {
    if (byte == '\n') return line;
  }
  return std::nullopt;
}

Process::Ending Process::finish() {
  shutdown(socket_, SHUT_WR);
  std::string output;
  for (uint8_t byte = 0; read({&byte, 1});) output += static_cast<char>(byte);
  int status = -1;
  if (child_ != 0) TEMP_FAILURE_RETRY(waitpid(child_, &status, 0));
  child_ = 0;
  return {status == 0, std::move(output), std::string(MappedFile(folder_.path() / "errors").text()),
          WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

}  // namespace hexane
