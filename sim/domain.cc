#include "sim/domain.h"

#include <algorithm>

#include "sim/settings.h"

namespace hexane::sim {
namespace {

using fastrpc::Capability;
using fastrpc::kBadParameter;

void require_compute_domain(int64_t domain) {
  if (domain != fastrpc::kComputeDomain)
    throw Failure(kBadParameter, "The simulator has only domain 3, not {}.", domain);
}

uint32_t attribute_of(const Chip& chip, uint32_t attribute) {
  switch (attribute) {
    case Capability::kDomainPresent:
      return 0;  // as on working phones, so that nothing comes to depend on it
    case Capability::kUnsignedProcess:
    case Capability::kVtcmPages:
      return 1;
    case Capability::kHvxContexts:
      return chip.hvx_contexts;
    case Capability::kVtcmPageBytes:
      return chip.vtcm_bytes;
    case Capability::kArchitecture:
      // Only the low byte is the architecture; a device sets others too.
      return 0x8c00 | (chip.arch / 10) << 4 | chip.arch % 10;
    default:
      throw Failure(fastrpc::kUnsupported, "The simulator does not know capability attribute {}.", attribute);
  }
}

}  // namespace

Chip Domain::chip() const { return chip_ ? *chip_ : chip_from_environment(); }

Domain::Session& Domain::session(fastrpc::Handle handle) {
  const auto found = sessions_.find(handle);
  if (found == sessions_.end()) throw invalid_handle(handle);
  return found->second;
}

std::vector<Dsp*> Domain::all_dsps() {
  const std::scoped_lock lock(mutex_);
  std::vector<Dsp*> all(dsps_.size());
  std::ranges::transform(dsps_, all.begin(), [](Dsp& dsp) { return &dsp; });
  return all;
}

void Domain::set_chip(const Chip& chip) {
  const std::scoped_lock lock(mutex_);
  chip_ = chip;
}

void Domain::query(Capability& capability) {
  require_compute_domain(capability.domain);
  const std::scoped_lock lock(mutex_);
  capability.value = attribute_of(chip(), capability.attribute);
}

void Domain::request_unsigned(const fastrpc::UnsignedModules& request) {
  require_compute_domain(request.domain);
  const std::scoped_lock lock(mutex_);
  if ((injected_faults() & kOpenDomain) != 0) {
    is_unsigned_ = true;
    throw Failure(fastrpc::kAlreadyLoaded, "Another library has opened the domain already.");
  }
  if (!sessions_.empty() && request.enable == 0) {
    throw Failure(fastrpc::kAlreadyLoaded, "The domain is already open as an unsigned process.");
  }
  is_unsigned_ = request.enable != 0;
}

fastrpc::Handle Domain::open(const std::string& uri) {
  std::unique_lock lock(mutex_);
  if (!is_unsigned_) {
    throw Failure(fastrpc::on_dsp(fastrpc::kUnableToLoad),
                  "The skel is not signed; ask remote_session_control for an unsigned process before the first open.");
  }
  const auto found = std::ranges::find(dsps_, chip(), &Dsp::chip);
  Dsp& dsp = found != dsps_.end() ? *found : dsps_.emplace_back(chip(), rpcmem_);
  const fastrpc::Handle handle = ++last_handle_;
  lock.unlock();
  dsp.open(handle, uri);
  lock.lock();
  sessions_[handle] = {&dsp, 0};
  return handle;
}

Outcome Domain::invoke(fastrpc::Handle handle, uint32_t scalars, fastrpc::Argument* arguments) {
  const auto counts = fastrpc::Scalars::from(scalars);
  if (counts.input_handles != 0 || counts.output_handles != 0) {
    throw Failure(fastrpc::kUnsupported, "The call {:#x} passes handles; the simulator passes only buffers.", scalars);
  }
  std::unique_lock lock(mutex_);
  Dsp& dsp = *session(handle).dsp;
  session(handle).packets = 0;
  lock.unlock();
  Outcome outcome = dsp.invoke(handle, scalars, arguments);
  lock.lock();
  if (sessions_.contains(handle)) session(handle).packets = outcome.packets;
  return outcome;
}

void Domain::close(fastrpc::Handle handle) {
  std::unique_lock lock(mutex_);
  Dsp& dsp = *session(handle).dsp;
  sessions_.erase(handle);
  lock.unlock();
  dsp.close(handle);
}

void Domain::require_open(fastrpc::Handle handle) {
  const std::scoped_lock lock(mutex_);
  session(handle);
}

uint64_t Domain::packets(fastrpc::Handle handle) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = sessions_.find(handle);
  return found == sessions_.end() ? 0 : found->second.packets;
}

void Domain::map(int domain, int fd, void* memory, int offset, size_t size, int flag) {
  require_compute_domain(domain);
  if (offset != 0 || (flag != fastrpc::kMapNow && flag != fastrpc::kMapOnDemand)) {
    throw Failure(kBadParameter, "fastrpc_mmap takes offset 0 and flag 2 or 3, not offset {} and flag {}.", offset,
                  flag);
  }
  if (size == 0 || size > kMaxMappingBytes) {
    throw Failure(kBadParameter, "fastrpc_mmap was given {} bytes; a mapping has from 1 byte to 1 GiB.", size);
  }
  const std::optional<SharedMemory> buffer = rpcmem_.find(memory, size);
  if (!buffer || buffer->fd() != fd || !rpcmem_.starts_at(memory)) {
    throw Failure(kBadParameter, "fastrpc_mmap was given fd {} and address {}, which are not one rpcmem allocation.",
                  fd, memory);
  }

  // Another chip's failure is no reason to refuse the caller's.
  bool mapped = false;
  std::optional<Failure> failure;
  for (Dsp* dsp : all_dsps()) {
    try {
      mapped |= dsp->map(*buffer, flag);
    } catch (const Failure& refusal) {
      failure = refusal;
    }
  }
  if (mapped) return;
  throw failure.value_or(
      Failure(fastrpc::kFailed, "fastrpc_mmap refused fd {}: it is mapped already, or no handle is open.", fd));
}

void Domain::unmap(int domain, int fd) {
  require_compute_domain(domain);
  bool unmapped = false;
  for (Dsp* dsp : all_dsps()) unmapped |= dsp->unmap(fd);
  if (!unmapped) throw Failure(kBadParameter, "fastrpc_munmap was given fd {}, which is not mapped.", fd);
}

}  // namespace hexane::sim
