// A skel, relocated and mapped in a DSP process.
#pragma once

#include "sim/dma_traps.h"
#include "sim/emulator.h"
#include "sim/skel_file.h"

namespace hexane::sim {

class LoadedSkel {
 public:
  LoadedSkel(Emulator& emulator, SkelFile file);

  // Throws if the skel does not export it.
  uint32_t function(const std::string& name) const;

 private:
  uint32_t address_of(Emulator& emulator, const SkelFile::Symbol& symbol) const;
  uint32_t base() const { return mapping_.address() + traps_.size() * sizeof(DmaTrap); }

  SkelFile file_;
  std::vector<DmaTrap> traps_;
  GuestMapping mapping_;
};

}  // namespace hexane::sim
