#include "sim/guest/mappings.h"

#include "sim/guest/linux.h"
#include "sim/guest/log.h"
#include "sim/guest/threads.h"

namespace hexane::sim {
namespace {

constexpr uint32_t kMaxMappings = 16;
// fastrpc_mmap names no chip, so every process is offered the buffers of all.
constexpr uint32_t kMaxOffers = 256;
constexpr int kInvalidate = 1;
constexpr int kRefused = fastrpc::on_dsp(fastrpc::kBadParameter);

struct Offer {
  int32_t fd;  // the host's number for it
  int32_t flag;
  int file;
  uint32_t offset;
  uint32_t size;
  uint32_t users;
  uint32_t mapped_size;
  Shadow shadow;
};

struct Offers {
  Offer* begin() { return items; }
  Offer* end() { return items + count; }
  Offer* find(int32_t fd) {
    for (Offer& offer : *this) {
      if (offer.fd == fd) return &offer;
    }
    return nullptr;
  }

  Offer items[kMaxOffers];
  uint32_t count;
};

Mutex mutex;
Offers offers;

Offer* find_for(const char* caller, int32_t fd, int32_t flag) {
  Offer* offer = offers.find(fd);
  if (offer == nullptr) {
    complain("%s was given fd %d, which the host has not mapped with fastrpc_mmap.", caller, fd);
  } else if (offer->flag != flag) {
    complain("%s needs fastrpc_mmap flag %d, but fd %d was mapped with flag %d.", caller, flag, fd, offer->flag);
    return nullptr;
  }
  return offer;
}

bool map(Offer& offer, uint32_t offset, uint32_t size, Protection protection) {
  uint32_t mappings = 0;
  for (const Offer& other : offers) mappings += other.shadow.data() != nullptr;
  if (mappings == kMaxMappings) {
    complain("The skel cannot map fd %d: it has %u mappings already, which is the limit.", offer.fd, kMaxMappings);
    return false;
  }
  offer.mapped_size = size;
  if (offer.shadow.create(offer.file, offer.offset + offset, size, protection)) return true;
  complain("The DSP process has no room to map %u bytes of fd %d.", size, offer.fd);
  return false;
}

const char* flaw_in_mapping(const Offer& offer, int size, int protection, long offset) {
  if (offer.users != 0) return "the skel has mapped it already";
  if (protection != kReadOnly && protection != kReadWrite) return "the protection is not 1 or 3";
  if (offset < 0 || offset % kDspPageBytes != 0) return "the offset is not a whole number of pages";
  if (size <= 0) return "the size is not positive";
  if (static_cast<uint64_t>(offset) + size > offer.size) return "that is more than the host mapped";
  return nullptr;
}

}  // namespace

int32_t offer(const Request& request, int file) {
  const Lock lock(mutex);
  if (offers.count == kMaxOffers || file < 0) {
    syscall(Syscall::kClose, file);
    complain("The DSP process cannot take more than %u buffers from fastrpc_mmap.", offers.count);
    return fastrpc::kNoMemory;
  }
  offers.items[offers.count++] = {request.fd, request.map_flag, file, request.offset, request.size, 0, 0, {}};
  return 0;
}

int32_t withdraw(int32_t fd) {
  const Lock lock(mutex);
  Offer& offer = *offers.find(fd);
  if (offer.users != 0) {
    complain("fastrpc_munmap was given fd %d, which the skel still has mapped.", fd);
    return fastrpc::kFailed;
  }
  offer.shadow.destroy();
  syscall(Syscall::kClose, offer.file);
  offer = offers.items[--offers.count];
  return 0;
}

Shadow shadow_of(const void* memory, uint32_t size) {
  const Lock lock(mutex);
  for (const Offer& offer : offers) {
    if (offer.users != 0 && lies_within(memory, size, offer.shadow.data(), offer.mapped_size)) return offer.shadow;
  }
  return {};
}

}  // namespace hexane::sim

using namespace hexane;
using namespace hexane::sim;

void* HAP_mmap(void* /*address*/, int size, int protection, int /*flags*/, int fd, long offset) {
  void* const failure = reinterpret_cast<void*>(-1);
  const Lock lock(mutex);
  Offer* offer = find_for("HAP_mmap", fd, fastrpc::kMapOnDemand);
  if (offer == nullptr) return failure;
  if (const char* flaw = flaw_in_mapping(*offer, size, protection, offset)) {
    complain("HAP_mmap refused %d bytes at offset %ld of fd %d: %s.", size, offset, fd, flaw);
    return failure;
  }
  if (!map(*offer, offset, size, static_cast<Protection>(protection))) return failure;
  offer->users = 1;
  return offer->shadow.data();
}

int HAP_munmap(void* address, int size) {
  const Lock lock(mutex);
  for (Offer& offer : offers) {
    if (offer.flag != fastrpc::kMapOnDemand || offer.users == 0) continue;
    if (offer.shadow.data() != address || offer.mapped_size != static_cast<uint32_t>(size)) continue;
    offer.shadow.destroy();
    offer.users = 0;
    return 0;
  }
  complain("HAP_munmap was given %d bytes at %p, which is not a mapping from HAP_mmap.", size, address);
  return kRefused;
}

int HAP_mmap_get(int fd, void** address, uint64_t* physical_address) {
  const Lock lock(mutex);
  Offer* offer = find_for("HAP_mmap_get", fd, fastrpc::kMapNow);
  if (offer == nullptr) return kRefused;
  if (offer->shadow.data() == nullptr && !map(*offer, 0, offer->size, kReadWrite)) return kRefused;
  ++offer->users;
  if (address != nullptr) *address = offer->shadow.data();
  if (physical_address != nullptr) *physical_address = reinterpret_cast<uintptr_t>(offer->shadow.data());
  return 0;
}

int HAP_mmap_put(int fd) {
  const Lock lock(mutex);
  Offer* offer = find_for("HAP_mmap_put", fd, fastrpc::kMapNow);
  if (offer == nullptr) return kRefused;
  if (offer->users == 0) {
    complain("HAP_mmap_put was called for fd %d more often than HAP_mmap_get.", fd);
    return kRefused;
  }
  --offer->users;
  return 0;
}

int qurt_mem_cache_clean(uintptr_t address, size_t size, int operation, int cache) {
  if (operation < os::kFlush || operation > os::kFlushAndInvalidate || cache != os::kDataCache) {
    complain("qurt_mem_cache_clean takes operations 0 to 2 on cache 1, not %d on cache %d.", operation, cache);
    return kRefused;
  }
  const Uncounted uncounted;
  const uintptr_t first_line = round_down(address, Shadow::kLineBytes);
  snapshot_dma_sources(reinterpret_cast<void*>(first_line), round_up(address + size, Shadow::kLineBytes) - first_line);
  const Lock lock(mutex);
  for (const Offer& offer : offers) {
    if (operation != kInvalidate) offer.shadow.flush(address, size);
    if (operation != os::kFlush) offer.shadow.invalidate(address, size);
  }
  return 0;
}
