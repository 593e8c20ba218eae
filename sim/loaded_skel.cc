#include "sim/loaded_skel.h"

#include <algorithm>
#include <cstring>

namespace hexane::sim {
namespace {

// Placed so that the data starts on one of QEMU's pages, and the code can be protected apart from it.
SharedMemory copy_of_image(const SkelFile& file) {
  const size_t padding = round_up(file.data_start, kQemuPageBytes) - file.data_start;
  SharedMemory image = SharedMemory(padding + file.image.size(), kQemuPageBytes).slice(padding, file.image.size());
  std::ranges::copy(file.image, image.data());
  return image;
}

}  // namespace

LoadedSkel::LoadedSkel(Emulator& emulator, SkelFile file)
    : file_(std::move(file)), mapping_(emulator, copy_of_image(file_), kReadWrite) {
  std::vector<uint32_t> addresses;
  addresses.reserve(file_.symbols.size());
  for (const SkelFile::Symbol& symbol : file_.symbols) addresses.push_back(address_of(emulator, symbol));
  for (const SkelFile::Relocation& relocation : file_.relocations) {
    const uint32_t value = addresses[relocation.symbol] + relocation.addend;
    std::memcpy(mapping_.memory().data() + relocation.address, &value, sizeof value);
  }
  emulator.ask({.operation = Operation::kProtect,
                .address = round_down(mapping_.address(), kQemuPageBytes),
                .size = round_up(file_.data_start, kQemuPageBytes),
                .protection = kReadExecute});
  if (file_.initialiser)
    emulator.ask({.operation = Operation::kCall, .address = mapping_.address() + *file_.initialiser});
}

uint32_t LoadedSkel::address_of(Emulator& emulator, const SkelFile::Symbol& symbol) const {
  if (symbol.address) return mapping_.address() + *symbol.address;
  Request request{.operation = Operation::kResolve};
  symbol.name.copy(request.name, sizeof request.name - 1);
  const uint32_t address = emulator.ask(request).value;
  if (address == 0 && !symbol.weak)
    throw file_.refusal(fmt::format("it imports {}, which a DSP process does not have", symbol.name));
  return address;
}

uint32_t LoadedSkel::function(const std::string& name) const {
  for (const SkelFile::Symbol& symbol : file_.symbols) {
    if (symbol.name == name && symbol.address && *symbol.address < file_.data_start)
      return mapping_.address() + *symbol.address;
  }
  throw file_.refusal(fmt::format("it exports no function named {}", name));
}

}  // namespace hexane::sim
