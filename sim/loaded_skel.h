// A skel, relocated and mapped in a DSP process.
#pragma once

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

  SkelFile file_;
  GuestMapping mapping_;
};

}  // namespace hexane::sim
