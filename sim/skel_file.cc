#include "sim/skel_file.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <span>

#include "sim/protocol.h"

namespace hexane::sim {
namespace {

constexpr uint32_t kMaxBytes = 64 << 20;
constexpr size_t kMaxNameBytes = 1024;
constexpr uint32_t kGlobDat = 33;
constexpr uint32_t kJmpSlot = 34;
constexpr uint32_t kRelative = 35;
constexpr int32_t kPackedRelocations = 36;  // DT_RELR

using Bytes = std::span<const uint8_t>;

class Reader {
 public:
  Reader(const std::filesystem::path& path, bool lenient) : lenient_(lenient) {
    skel_.name = path.filename();
    const uintmax_t size = std::filesystem::file_size(path);
    require(size <= kMaxBytes, "it is larger than 64 MiB");
    file_.resize(size);
    std::ifstream stream(path, std::ios::binary);
    require(stream.read(reinterpret_cast<char*>(file_.data()), std::ssize(file_)).good(), "it cannot be read");
  }

  SkelFile read() && {
    read_header();
    read_segments();
    check_tags();
    check_sections();
    find_code();
    read_symbols();
    read_relocations(DT_RELA, DT_RELASZ);
    read_relocations(DT_JMPREL, DT_PLTRELSZ);
    return std::move(skel_);
  }

 private:
  void require(bool condition, const char* otherwise) const {
    if (!condition) throw skel_.refusal(otherwise);
  }

  Bytes part(Bytes bytes, uint64_t offset, uint64_t size) const {
    require(offset + size <= bytes.size(), "it is truncated or corrupt");
    return bytes.subspan(offset, size);
  }

  template <typename T>
  std::vector<T> table(Bytes bytes, uint64_t offset, uint64_t count) const {
    const Bytes source = part(bytes, offset, count * sizeof(T));
    std::vector<T> entries(count);
    std::ranges::copy(source, reinterpret_cast<uint8_t*>(entries.data()));
    return entries;
  }

  std::string text(Bytes bytes, uint64_t offset) const {
    std::string result;
    while (const uint8_t character = part(bytes, offset + result.size(), 1)[0]) {
      require(result.size() < kMaxNameBytes, "it has a name longer than 1024 bytes");
      result += static_cast<char>(character);
    }
    return result;
  }

  void read_header() {
    require(file_.size() >= SELFMAG && std::memcmp(file_.data(), ELFMAG, SELFMAG) == 0, "it is not an ELF file");
    header_ = table<Elf32_Ehdr>(file_, 0, 1)[0];
    require(header_.e_ident[EI_CLASS] == ELFCLASS32 && header_.e_ident[EI_DATA] == ELFDATA2LSB &&
                header_.e_machine == EM_QDSP6 && header_.e_type == ET_DYN,
            "it is not a shared library for Hexagon");
    skel_.arch = (header_.e_flags >> 4 & 0xf) * 10 + (header_.e_flags & 0xf);
  }

  void read_segments() {
    std::vector<Elf32_Phdr> loads;
    for (const Elf32_Phdr& segment : table<Elf32_Phdr>(file_, header_.e_phoff, header_.e_phnum)) {
      require(segment.p_type != PT_TLS, "it uses thread-local storage");
      if (segment.p_type == PT_LOAD) loads.push_back(segment);
      if (segment.p_type == PT_DYNAMIC) read_tags(segment);
    }
    require(loads.size() == 2 && loads[0].p_flags == (PF_R | PF_X) && loads[1].p_flags == (PF_R | PF_W) &&
                uint64_t{loads[0].p_vaddr} + loads[0].p_memsz <= loads[1].p_vaddr,
            "it must have exactly two LOAD segments, RX then RW; link it with -z norelro --no-rosegment");
    for (const Elf32_Phdr& load : loads) {
      require(load.p_vaddr % kDspPageBytes == 0 && load.p_offset % kDspPageBytes == 0,
              "each segment must start on a 4 KiB page; link it with -z separate-loadable-segments");
      require(load.p_filesz <= load.p_memsz && load.p_memsz != 0, "a segment's sizes are corrupt");
      require(uint64_t{load.p_vaddr} + load.p_memsz <= kMaxBytes, "it needs more than 64 MiB");
      skel_.image.resize(load.p_vaddr + load.p_memsz);
      std::ranges::copy(part(file_, load.p_offset, load.p_filesz), skel_.image.begin() + load.p_vaddr);
    }
    skel_.data_start = loads[1].p_vaddr;
  }

  void read_tags(const Elf32_Phdr& segment) {
    for (const Elf32_Dyn& entry : table<Elf32_Dyn>(file_, segment.p_offset, segment.p_filesz / sizeof(Elf32_Dyn))) {
      if (entry.d_tag == DT_NULL) break;
      tags_[entry.d_tag] = entry.d_un.d_val;
    }
  }

  void check_tags() {
    require(tags_.contains(DT_HASH) && tags_.contains(DT_SYMTAB) && tags_.contains(DT_STRTAB),
            "it has no symbol table with a System V hash; link it with --hash-style=sysv");
    require(!tags_.contains(DT_REL) && !tags_.contains(kPackedRelocations), "it has relocations that are not RELA");
    require(
        !tags_.contains(DT_INIT_ARRAY) && !tags_.contains(DT_PREINIT_ARRAY) && (lenient_ || !tags_.contains(DT_INIT)),
        "it has static constructors");
    require(lenient_ || !tags_.contains(DT_NEEDED), "it needs another library");
    if (tags_.contains(DT_INIT)) skel_.initialiser = tags_[DT_INIT];
  }

  // Clang lists Hexagon's constructors in .ctors, which no dynamic tag mentions: they would silently never run.
  void check_sections() const {
    const auto sections = table<Elf32_Shdr>(file_, header_.e_shoff, header_.e_shnum);
    if (lenient_ || header_.e_shstrndx >= sections.size()) return;
    for (const Elf32_Shdr& section : sections) {
      require(text(file_, uint64_t{sections[header_.e_shstrndx].sh_offset} + section.sh_name) != ".ctors",
              "it has static constructors");
    }
  }

  void find_code() {
    for (const Elf32_Shdr& section : table<Elf32_Shdr>(file_, header_.e_shoff, header_.e_shnum)) {
      if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
      require(uint64_t{section.sh_addr} + section.sh_size <= skel_.data_start, "it has code outside the RX segment");
      skel_.code.push_back({section.sh_addr, section.sh_addr + section.sh_size});
    }
  }

  void read_symbols() {
    const uint32_t count = table<uint32_t>(skel_.image, tags_[DT_HASH], 2)[1];
    require(count > 0 && count <= UINT16_MAX, "its symbol count is corrupt");
    for (const Elf32_Sym& symbol : table<Elf32_Sym>(skel_.image, tags_[DT_SYMTAB], count)) {
      skel_.symbols.push_back({text(skel_.image, uint64_t{tags_[DT_STRTAB]} + symbol.st_name),
                               symbol.st_shndx == SHN_UNDEF ? std::nullopt : std::optional(symbol.st_value),
                               ELF32_ST_BIND(symbol.st_info) == STB_WEAK});
    }
    skel_.symbols[0] = {"", 0, false};
  }

  void read_relocations(int32_t address_tag, int32_t size_tag) {
    for (const Elf32_Rela& entry :
         table<Elf32_Rela>(skel_.image, tags_[address_tag], tags_[size_tag] / sizeof(Elf32_Rela))) {
      const uint32_t type = ELF32_R_TYPE(entry.r_info);
      if (type != kRelative && type != kGlobDat && type != kJmpSlot) {
        throw skel_.refusal(
            fmt::format("it has a relocation of type {}; only RELATIVE, GLOB_DAT and JMP_SLOT load", type));
      }
      const uint32_t symbol = type == kRelative ? 0 : ELF32_R_SYM(entry.r_info);
      require(symbol < skel_.symbols.size(), "a relocation names no symbol");
      require(entry.r_offset >= skel_.data_start && entry.r_offset <= skel_.image.size() - sizeof(uint32_t),
              "a relocation lies outside the RW segment");
      skel_.relocations.push_back({entry.r_offset, symbol, static_cast<uint32_t>(entry.r_addend)});
    }
  }

  bool lenient_;
  std::vector<uint8_t> file_;
  Elf32_Ehdr header_{};
  std::map<int32_t, uint32_t> tags_;
  SkelFile skel_;
};

}  // namespace

Failure SkelFile::refusal(const std::string& reason) const {
  return {fastrpc::on_dsp(fastrpc::kUnableToLoad), "The DSP cannot load {}: {}.", name, reason};
}

SkelFile read_skel(const std::filesystem::path& path, bool lenient) { return Reader(path, lenient).read(); }

}  // namespace hexane::sim
