#include "sim/dsp.h"

#include "sim/settings.h"

namespace hexane::sim {
namespace {

struct Uri {
  std::string skel;
  std::string entry;
};

Uri parse_uri(const std::string& uri) {
  constexpr std::string_view kScheme = "file:///";
  const size_t query = uri.find('?');
  const size_t options = uri.find('&', query);
  if (!uri.starts_with(kScheme) || options == std::string::npos || options == query + 1 ||
      (uri + "&").find("&_dom=cdsp&", options) == std::string::npos) {
    throw Failure(fastrpc::kBadParameter, "The URI \"{}\" is not like file:///NAME.so?ENTRY&_modver=1.0&_dom=cdsp.",
                  uri);
  }
  return {uri.substr(kScheme.size(), query - kScheme.size()), uri.substr(query + 1, options - query - 1)};
}

}  // namespace

Failure invalid_handle(fastrpc::Handle handle) {
  return {fastrpc::kInvalidHandle, "Handle {:#x} is not open.", handle};
}

void Dsp::open(fastrpc::Handle handle, const std::string& uri) {
  const std::scoped_lock lock(mutex_);
  try {
    instances_.emplace(handle, instantiate(uri));
  } catch (...) {
    stop_if_unused();
    throw;
  }
}

Dsp::Instance Dsp::instantiate(const std::string& uri) {
  const Uri parts = parse_uri(uri);
  const std::shared_ptr<LoadedSkel> skel = load(parts.skel);
  const uint32_t entry = skel->function(parts.entry);

  std::string text = uri;
  uint32_t length = text.size() + 1;
  fastrpc::Argument arguments[] = {
      {.buffer = {&length, sizeof length}}, {.buffer = {text.data(), length}}, {.handle = 0}};
  const Outcome outcome = call(*emulator_, rpcmem_, entry, 0, fastrpc::kOpen, arguments);
  if (outcome.result != 0) throw Failure(outcome.result, "{}", outcome.complaints);
  return {skel, entry, arguments[2].handle};
}

std::shared_ptr<LoadedSkel> Dsp::load(const std::string& name) {
  const std::filesystem::path path = find_skel(name);
  if (std::shared_ptr<LoadedSkel> loaded = skels_[path].lock()) return loaded;

  const bool lenient = emulator_ ? emulator_->lenient() : is_lenient();
  SkelFile file = read_skel(path, lenient);
  if (file.arch > chip_.arch)
    throw file.refusal(fmt::format("it is built for v{}, and the chip is v{}", file.arch, chip_.arch));
  if (!emulator_) emulator_.emplace(chip_, lenient);
  auto skel = std::make_shared<LoadedSkel>(*emulator_, std::move(file));
  skels_[path] = skel;
  return skel;
}

Outcome Dsp::invoke(fastrpc::Handle handle, uint32_t scalars, fastrpc::Argument* arguments) {
  const std::scoped_lock lock(mutex_);
  const auto found = instances_.find(handle);
  if (found == instances_.end()) throw invalid_handle(handle);
  return call(*emulator_, rpcmem_, found->second.entry, found->second.handle, scalars, arguments);
}

void Dsp::close(fastrpc::Handle handle) {
  const std::scoped_lock lock(mutex_);
  if (instances_.size() == 1) {
    // Like the real driver, this ends the process without telling the skel, whose threads may still run.
    emulator_->stop();
    instances_.clear();
    stop_if_unused();
    return;
  }
  const auto closed = instances_.extract(handle);
  fastrpc::Argument argument{.handle = closed.mapped().handle};
  try {
    const Outcome outcome = call(*emulator_, rpcmem_, closed.mapped().entry, 0, fastrpc::kClose, &argument);
    if (outcome.result != 0) throw Failure(outcome.result, "{}", outcome.complaints);
  } catch (const Failure& failure) {
    if (!fastrpc::process_is_gone(failure.code())) throw;
  }
}

void Dsp::stop_if_unused() {
  if (!instances_.empty()) return;
  skels_.clear();
  mapped_.clear();
  emulator_.reset();
}

bool Dsp::map(const SharedMemory& memory, int flag) {
  const std::scoped_lock lock(mutex_);
  if (!emulator_ || mapped_.contains(memory.fd())) return false;
  const Reply reply = emulator_->ask({.operation = Operation::kOffer,
                                      .offset = static_cast<uint32_t>(memory.file_offset()),
                                      .size = static_cast<uint32_t>(memory.size()),
                                      .fd = memory.fd(),
                                      .map_flag = flag},
                                     memory.fd());
  if (reply.value != 0) throw Failure(static_cast<int32_t>(reply.value), "{}", emulator_->take_complaints());
  mapped_.emplace(memory.fd(), memory);
  return true;
}

bool Dsp::unmap(int fd) {
  const std::scoped_lock lock(mutex_);
  if (!mapped_.contains(fd)) return false;
  try {
    const Reply reply = emulator_->ask({.operation = Operation::kWithdraw, .fd = fd});
    if (reply.value != 0) throw Failure(static_cast<int32_t>(reply.value), "{}", emulator_->take_complaints());
  } catch (const Failure& failure) {
    if (!fastrpc::process_is_gone(failure.code())) throw;
  }
  mapped_.erase(fd);
  return true;
}

}  // namespace hexane::sim
