// hexane-qnn-worker: opens and runs ONNX Runtime sessions for the compiler, which is at the other end of its stdin.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <list>

#include "compiler/engines/qnn/plugin/worker_protocol.h"

namespace hexane::qnn {
namespace {

struct Channel {
  bool write(Bytes bytes) const {
    return (bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, replies) == 1) && std::fflush(replies) == 0;
  }
  bool read(std::span<uint8_t> bytes) const {
    return bytes.empty() || std::fread(bytes.data(), bytes.size(), 1, stdin) == 1;
  }

  std::FILE* replies;
};

std::vector<Tensor> perform(Message& request) {
  std::list<ort::Session> sessions;  // a shared context lives in its first session until the last writes it
  for (const nlohmann::json& session : request.header.at("sessions")) {
    const std::vector<uint8_t> model = std::move(request.blobs.at(sessions.size()));
    sessions.emplace_back(model, ort::Options{.threads = 1,
                                              .settings = session.at("settings").get<ort::Settings>(),
                                              .plugin = session.at("plugin").get<ort::Plugin>()});
  }
  if (!request.header.contains("inputs")) return {};
  return ort::outputs_of(sessions.back(), unpack_tensors(request.header.at("inputs"), request));
}

void serve(const Channel& channel) {
  const ort::LogWatcher watcher(
      [&](bool is_error, std::string_view line) { send_message(channel, {{"log", line}, {"is_error", is_error}}); });
  while (std::optional<Message> request = receive_message(channel)) {
    try {
      const std::vector<Tensor> outputs = perform(*request);
      std::vector<Bytes> blobs;
      const nlohmann::json specs = pack_tensors(outputs, blobs);
      send_message(channel, {{"outputs", specs}}, blobs);
    } catch (const std::exception& error) {
      send_message(channel, {{"failure", error.what()}});
    }
  }
}

}  // namespace
}  // namespace hexane::qnn

int main() try {
  // One graph can take minutes and gigabytes, which a killed compiler has no use for.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Qualcomm's libraries print to stdout.
  std::FILE* replies = fdopen(dup(STDOUT_FILENO), "wb");
  if (replies == nullptr || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return 1;
  hexane::qnn::serve({replies});
  _exit(0);  // the compiler is waiting, and the libraries' destructors have nothing to save
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
