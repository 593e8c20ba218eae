#include "sim/loaded_skel.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace hexane::sim {
namespace {

// Placed so that the data starts on one of QEMU's pages, and the code can be protected apart from it.
SharedMemory copy_of_image(std::span<const DmaTrap> traps, const SkelFile& file) {
  const size_t code_size = traps.size_bytes() + file.data_start;
  const size_t size = traps.size_bytes() + file.image.size();
  const size_t padding = round_up(code_size, kQemuPageBytes) - code_size;
  SharedMemory image = SharedMemory(padding + size, kQemuPageBytes).slice(padding, size);
  std::ranges::copy(traps, reinterpret_cast<DmaTrap*>(image.data()));
  std::ranges::copy(file.image, image.data() + traps.size_bytes());
  return image;
}

}  // namespace

LoadedSkel::LoadedSkel(Emulator& emulator, SkelFile file)
    : file_(std::move(file)), traps_(divert_dma(file_)), mapping_(emulator, copy_of_image(traps_, file_), kReadWrite) {
  const uint32_t trap_bytes = base() - mapping_.address();
  std::vector<uint32_t> addresses;
  addresses.reserve(file_.symbols.size());
  for (const SkelFile::Symbol& symbol : file_.symbols) addresses.push_back(address_of(emulator, symbol));
  for (const SkelFile::Relocation& relocation : file_.relocations) {
    const uint32_t value = addresses[relocation.symbol] + relocation.addend;
    std::memcpy(mapping_.memory().data() + trap_bytes + relocation.address, &value, sizeof value);
  }
  emulator.ask({.operation = Operation::kProtect,
                .address = round_down(mapping_.address(), kQemuPageBytes),
                .size = round_up(trap_bytes + file_.data_start, kQemuPageBytes),
                .protection = kReadExecute});
  if (file_.initialiser) emulator.ask({.operation = Operation::kCall, .address = base() + *file_.initialiser});
}

uint32_t LoadedSkel::address_of(Emulator& emulator, const SkelFile::Symbol& symbol) const {
  if (symbol.address) return base() + *symbol.address;
  Request request{.operation = Operation::kResolve};
  symbol.name.copy(request.name, sizeof request.name - 1);
  const uint32_t address = emulator.ask(request).value;
  if (address == 0 && !symbol.weak)
    throw file_.refusal(fmt::format("it imports {}, which a DSP process does not have", symbol.name));
  return address;
}

uint32_t LoadedSkel::function(const std::string& name) const {
  for (const SkelFile::Symbol& symbol : file_.symbols) {
    if (symbol.name == name && symbol.address && *symbol.address < file_.data_start) return base() + *symbol.address;
  }
  throw file_.refusal(fmt::format("it exports no function named {}", name));
}

}  // namespace hexane::sim
