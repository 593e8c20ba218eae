#include "compiler/engines/qnn/plugin/worker.h"

#include <csignal>
#include <cstring>

#include "compiler/engines/qnn/plugin/worker_protocol.h"
#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"

namespace hexane::qnn {

Worker::Outcome Worker::perform(std::span<const Session> sessions, const std::vector<Tensor>* inputs) {
  if (!process_) {
    constexpr const char* kName = "hexane-qnn-worker";
    const std::optional<Path> path = find_installed(kName);
    if (!path) fail("the qnn engine compiles with lib/hexane/{}, which is missing; install Hexane again", kName);
    process_.emplace(std::vector{text_of(*path)});
  }

  nlohmann::json request;
  std::vector<Bytes> blobs;
  for (const auto& [model, options] : sessions) {
    request["sessions"].push_back({{"settings", options.settings}, {"plugin", *options.plugin}});
    blobs.push_back(model);
  }
  if (inputs != nullptr) request["inputs"] = pack_tensors(*inputs, blobs);
  const bool sent = send_message(*process_, request, blobs);

  Outcome outcome;
  while (const std::optional<Message> reply = sent ? receive_message(*process_) : std::nullopt) {
    const nlohmann::json& header = reply->header;
    if (header.contains("log")) {
      const auto line = header.at("log").get<std::string>();
      log::debug("ONNX Runtime: {}", line);
      if (header.at("is_error").get<bool>()) outcome.errors.push_back(line);
      continue;
    }
    if (header.contains("failure")) {
      outcome.failure = header.at("failure").get<std::string>();
    } else {
      for (const TensorView& output : unpack_tensors(header.at("outputs"), *reply))
        outcome.outputs.push_back(output.copy());
    }
    return outcome;
  }

  const Process::Ending ending = process_->finish();
  process_.reset();
  log::debug("QNN's last words: {}", ending.errors);
  if (ending.signal == SIGINT) fail("interrupted");
  outcome.crashed = true;
  outcome.failure = ending.signal != 0 ? lowercase(strsignal(ending.signal)) : "it exited";
  if (ending.signal == SIGKILL) *outcome.failure += ", probably for lack of memory";
  return outcome;
}

}  // namespace hexane::qnn
