#include "device/runner/server.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "device/checks.h"
#include "device/protocol.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"
#include "runtime/base/native.h"
#include "runtime/session/session.h"

namespace hexane::device {
namespace {

// Another command may be copying it, under a hidden name.
bool is_arriving(const Path& file) {
  std::error_code gone;
  const auto written = std::filesystem::last_write_time(file, gone);
  return text_of(file.filename()).starts_with(kPartialPrefix) &&
         (gone || written > std::filesystem::file_time_type::clock::now() - std::chrono::minutes(5));
}

class Server {
 public:
  // Qualcomm's libraries print to stdout, so replies get a stream of their own.
  Server() : replies_(fdopen(dup(STDOUT_FILENO), "wb")) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    native::use_binary(stdin);
    native::use_binary(replies_);
    std::fwrite(kGreeting.data(), kGreeting.size(), 1, replies_);
    std::fflush(replies_);
    log::set_handler(
        [this](log::Level level, const std::string& text) { send(Message(Tag::kLog).put(level).put(text)); });
  }
  Server(const Server&) = delete;
  ~Server() { log::set_handler({}); }

  void serve() {
    while (std::ungetc(std::getchar(), stdin) != EOF) {
      Message request = Message::receive([](std::span<uint8_t> bytes) {
        if (std::fread(bytes.data(), bytes.size(), 1, stdin) != 1) fail("the request was cut off");
      });
      try {
        answer(request);
      } catch (const CacheLost&) {
        send(Message(Tag::kCacheLost));
      } catch (const std::exception& exception) {
        const Error error = as_error(exception);
        send(Message(Tag::kFailed).put(error.code()).put(std::string(error.what())));
      }
    }
  }

 private:
  void send(const Message& message) {
    const std::lock_guard lock(sending_);
    message.send([&](Bytes bytes) { std::fwrite(bytes.data(), 1, bytes.size(), replies_); });
    std::fflush(replies_);
  }

  void answer(Message& request) {
    if (request.tag() == Tag::kList) return send(list(request.take<std::string>()));
    if (request.tag() == Tag::kRead) return send(Message(Tag::kDone).put(0.0).put(read_chip(request.take<int>())));
    if (request.tag() == Tag::kMeasure)
      return send(Message(Tag::kDone).put(0.0).put(measure_dsp(request.take<Device>())));
    if (request.tag() != Tag::kOpen && request.tag() != Tag::kDoctor) return send(execute(request));

    const Path package = path_of(request.take<std::string>());
    auto device = request.take<Device>();
    device.cache_folder = home_ / "cache";
    Message reply(Tag::kDone);
    reply.put(0.0);
    if (request.tag() == Tag::kDoctor) {
      Findings findings = check_driver(device.npu);
      if (!outcome_of(findings)) std::ranges::copy(check_device(device, package), std::back_inserter(findings));
      return send(reply.put(findings));
    }
    const auto& targets = session_.emplace(Package(package), device).package().index().targets;
    if (session_->package().identity() != request.take<uint64_t>())
      fail("another command has just put its own {} there; rename one of them, or try again", text_of(package));
    const auto chosen =
        std::ranges::find(targets, &session_->target(), [](const auto& target) { return target.get(); });
    send(reply.put(static_cast<uint64_t>(chosen - targets.begin())));
  }

  Message list(const std::string& further) const {
    std::vector<std::string> names{further};
    for (const auto& entry : std::filesystem::directory_iterator(home_)) {
      if (!is_arriving(entry.path())) names.push_back(text_of(entry.path().filename()));
    }
    std::erase_if(names,
                  [&](const std::string& name) { return !std::filesystem::is_regular_file(home_ / path_of(name)); });
    std::vector<uint64_t> hashes;
    hashes.reserve(names.size());
    for (const std::string& name : names) hashes.push_back(hash_of_file(home_ / path_of(name)));
    return Message(Tag::kDone).put(0.0).put(names).put(hashes);
  }

  Message execute(Message& request) {
    const auto& [partition, executable] = session_.value().partitions().at(request.take<uint64_t>());
    std::vector<std::vector<uint8_t>> inputs(partition->inputs.size());
    std::vector<std::vector<uint8_t>> outputs(partition->outputs.size());
    for (auto& input : inputs) input = request.take<std::vector<uint8_t>>();
    for (auto& output : outputs) output.resize(request.take<uint64_t>());
    Profile profile;
    RunOptions options{request.take<uint32_t>(), request.take<uint32_t>(), request.take<uint32_t>(),
                       request.take<int>() != 0 ? &profile : nullptr};
    const auto wanted = request.take<std::vector<uint32_t>>();
    options.top_logits = request.take<int>() != 0;
    options.is_long = request.take<int>() != 0;
    options.slots = request.take<wire::Slots>();
    const Observer observer{
        [&](const auto&, uint32_t id, const Tensor& tensor) { send(Message(Tag::kValue).put(id).put(tensor)); },
        [&](const auto&, uint32_t id) { return std::ranges::binary_search(wanted, id); }};
    if (!wanted.empty()) options.observer = &observer;

    const auto start = std::chrono::steady_clock::now();
    executable->run({std::vector<Bytes>(inputs.begin(), inputs.end()),
                     std::vector<std::span<uint8_t>>(outputs.begin(), outputs.end())},
                    options);
    Message reply(Tag::kDone);
    reply.put(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    for (const auto& output : outputs) reply.put(output);
    put_profile(reply, profile);
    return reply;
  }

  std::FILE* replies_;
  std::mutex sending_;
  const Path home_ = own_binary().parent_path();
  std::optional<Session> session_;
};

}  // namespace

void serve() { Server().serve(); }

}  // namespace hexane::device
