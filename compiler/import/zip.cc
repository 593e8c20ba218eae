#include "compiler/import/zip.h"

#include <zip.h>

#include <array>

#include "runtime/base/error.h"

namespace hexane {

bool read_zip(Bytes file, const std::function<bool(std::string_view name, Bytes start)>& is_wanted,
              const std::function<void(std::string_view name, Bytes contents)>& visit, uint64_t max_bytes) {
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, nullptr);
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(source, ZIP_RDONLY, nullptr),
                                                         zip_discard);
  if (!archive) {
    zip_source_free(source);
    return false;
  }

  uint64_t room = max_bytes;
  for (zip_stat_t entry{}; zip_stat_index(archive.get(), entry.index, 0, &entry) == 0; ++entry.index) {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(archive.get(), entry.index, 0),
                                                                   zip_fclose);
    const auto read = [&](uint8_t* to, uint64_t count) {
      return member && (count == 0 || zip_fread(member.get(), to, count) == static_cast<int64_t>(count));
    };
    std::array<uint8_t, 32> start{};
    const size_t peeked = std::min<uint64_t>(start.size(), entry.size);
    const bool starts = read(start.data(), peeked);
    if (!is_wanted(entry.name, Bytes(start).first(starts ? peeked : 0))) continue;
    if (entry.size > room) fail("it unpacks to more than the limit of {}", format_bytes(max_bytes));
    room -= entry.size;
    // Left uninitialised, so that a false size costs no memory. Asking for a byte more makes libzip check the CRC.
    const auto bytes = std::make_unique_for_overwrite<uint8_t[]>(entry.size + 1);
    std::copy_n(start.begin(), peeked, bytes.get());
    if (!starts || !read(&bytes[peeked], entry.size - peeked) || zip_fread(member.get(), &bytes[entry.size], 1) != 0)
      fail("its member {} is damaged", entry.name);
    within(entry.name, [&] { visit(entry.name, {bytes.get(), entry.size}); });
  }
  return true;
}

}  // namespace hexane
