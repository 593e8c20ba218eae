// Reads a skel, and refuses whatever a DSP's loader would. Nothing in the file is trusted.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "sim/failure.h"

namespace hexane::sim {

// Addresses are offsets into `image`.
struct SkelFile {
  struct Symbol {
    std::string name;
    std::optional<uint32_t> address;  // nothing for an import
    bool weak;
  };
  struct Relocation {
    uint32_t address;
    uint32_t symbol;  // symbol 0 is the start of the image
    uint32_t addend;
  };
  struct Range {
    uint32_t begin;
    uint32_t end;
  };

  std::string name;
  uint32_t arch = 0;
  std::vector<uint8_t> image;
  uint32_t data_start = 0;  // code lies before it
  std::vector<Range> code;  // the sections of instructions, without the constants that share their segment
  std::vector<Symbol> symbols;
  std::vector<Relocation> relocations;
  std::optional<uint32_t> initialiser;  // only if lenient

  Failure refusal(const std::string& reason) const;
};

// `lenient` admits the initialiser and the libraries that skels built with Qualcomm's SDK have.
SkelFile read_skel(const std::filesystem::path& path, bool lenient);

}  // namespace hexane::sim
