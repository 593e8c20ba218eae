#include "runtime/base/file.h"

#include <xxhash.h>

#include <cerrno>
#include <random>

#include "runtime/base/error.h"
#include "runtime/base/native.h"
#include "runtime/base/output.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

std::error_code errno_code() { return {errno, std::generic_category()}; }

[[noreturn]] void fail_to(std::string_view action, const Path& path, std::error_code error = errno_code()) {
  fail("cannot {} {}: {}", action, text_of(path), error.message());
}

std::string random_name() {
  std::random_device random;
  return formatted("hexane-{:08x}{:08x}", random(), random());
}

// Opening a pipe could block for ever.
void require_regular(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail_to("read", path, error);
  if (!fs::is_regular_file(status)) fail("cannot read {}: it is not a regular file", text_of(path));
}

// Copies from the piece that `offset` lies in, as far as that goes. Returns how many bytes it copied.
size_t read_at(std::span<const Bytes> pieces, uint64_t offset, std::span<uint8_t> bytes) {
  for (const Bytes piece : pieces) {
    if (offset < piece.size()) {
      const size_t count = std::min(piece.size() - offset, bytes.size());
      std::copy_n(&piece[offset], count, bytes.data());
      return count;
    }
    offset -= piece.size();
  }
  return 0;
}

}  // namespace

uint64_t hash(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

MappedFile::MappedFile(const Path& path) {
  require_regular(path);
  record_input(path);
  size_ = fs::file_size(path);
  if (size_ == 0) return;
  std::error_code error;
  data_ = native::map_file(path, size_, error);
  if (error) fail_to("read", path, error);
}

OpenFile::OpenFile(const Path& path) {
  require_regular(path);
  std::error_code error;
  std::FILE* const file = native::open_file(path, size_, error);
  if (error) fail_to("read", path, error);
  file_.reset(file, [](std::FILE* gone) { std::fclose(gone); });
}

OpenFile::OpenFile(std::vector<Bytes> pieces) : pieces_(std::move(pieces)) {
  for (const Bytes piece : pieces_) size_ += piece.size();
}

void OpenFile::read(uint64_t offset, std::span<uint8_t> bytes) const {
  while (!bytes.empty()) {
    std::error_code error;
    const size_t count = file_ ? native::read_at(file_.get(), offset, bytes, error) : read_at(pieces_, offset, bytes);
    if (error) fail("cannot read the file: {}", error.message());
    if (count == 0) fail("the file was overwritten while it was open; open it again");
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::vector<uint8_t> OpenFile::read(uint64_t offset, size_t size) const {
  std::vector<uint8_t> bytes(size);
  read(offset, bytes);
  return bytes;
}

uint64_t OpenFile::hash(uint64_t offset, uint64_t size) const {
  constexpr uint64_t kChunkBytes = 256 << 10;  // which stays in the CPU's cache
  std::vector<uint8_t> buffer(std::min(size, kChunkBytes));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (XXH3_64bits_reset(state.get()) != XXH_OK) throw std::bad_alloc();
  for (uint64_t done = 0; done < size; done += buffer.size()) {
    buffer.resize(std::min(size - done, kChunkBytes));
    read(offset + done, buffer);
    XXH3_64bits_update(state.get(), buffer.data(), buffer.size());
  }
  return XXH3_64bits_digest(state.get());
}

uint64_t hash_of_file(const Path& path) {
  const OpenFile file(path);
  return within(text_of(path), [&] { return file.hash(0, file.size()); });
}

TemporaryFolder::TemporaryFolder() : Temporary(fs::temp_directory_path() / random_name()) {
  if (!native::create_private_folder(path())) fail_to("create", path());
}

std::string safe_file_name(std::string name) {
  constexpr size_t kMaxLength = 200;
  constexpr std::string_view kUnsafe = "/\\:*?\"<>|";
  name = replace_controls(name, '_');
  std::ranges::replace_if(name, [&](char c) { return kUnsafe.find(c) != kUnsafe.npos; }, '_');
  if (name.empty() || name.starts_with('.')) name.insert(name.begin(), '_');
  return name.substr(0, kMaxLength);
}

Path link_target(Path path) {
  constexpr int kMaxLinks = 40;  // as Linux has it
  for (int links = 0; fs::is_symlink(path); ++links) {
    if (links == kMaxLinks) fail_to("follow", path, std::make_error_code(std::errc::too_many_symbolic_link_levels));
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

void check_writable(const Path& path) {
  const Path target = link_target(path);
  if (fs::exists(path) && !fs::is_regular_file(path)) fail("cannot write {}: it is not a regular file", text_of(path));
  if (!native::may_write_in(fs::absolute(target).parent_path())) fail_to("write", path);
}

void write_file(const Path& path, std::span<const Bytes> pieces, const std::function<void()>& before_renaming) {
  check_writable(path);
  const Path target = link_target(path);
  const Temporary temporary(target.parent_path() / formatted(".{}.tmp", random_name()));
  std::FILE* file = native::create_file(temporary.path(), target);
  if (file == nullptr) fail_to("write", path);

  bool written = true;
  for (const Bytes piece : pieces) {
    written = written && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  }
  written = written && native::write_to_disk(file);
  written = std::fclose(file) == 0 && written;
  if (!written) fail_to("write", path);
  if (before_renaming) before_renaming();
  std::error_code error;
  fs::rename(temporary.path(), target, error);
  if (error) fail_to("write", path, error);
}

}  // namespace hexane
