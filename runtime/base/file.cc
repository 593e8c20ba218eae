#include "runtime/base/file.h"

#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "runtime/base/error.h"
#include "runtime/base/native.h"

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

}  // namespace

uint64_t hash(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

MappedFile::MappedFile(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail_to("read", path, error);
  if (!fs::is_regular_file(status)) fail("cannot read {}: it is not a regular file", text_of(path));
  size_ = fs::file_size(path);
  if (size_ == 0) return;
  data_ = native::map_file(path, size_, error);
  if (error) fail_to("read", path, error);
}

TemporaryFolder::TemporaryFolder() : path_(fs::temp_directory_path() / random_name()) {
  if (!native::create_private_folder(path_)) fail_to("create", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void check_writable(const Path& path) {
  if (fs::exists(path) && !fs::is_regular_file(path)) fail("cannot write {}: it is not a regular file", text_of(path));
  if (!native::may_write_in(fs::absolute(path).parent_path())) fail_to("write", path);
}

void write_file(const Path& path, std::span<const Bytes> pieces) {
  check_writable(path);
  const Path temporary = path.parent_path() / formatted(".{}.tmp", random_name());
  std::FILE* file = native::create_file(temporary);
  if (file == nullptr) fail_to("write", path);

  bool written = true;
  for (const Bytes piece : pieces) {
    written = written && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  }
  written = written && native::write_to_disk(file);
  written = std::fclose(file) == 0 && written;
  std::error_code error = errno_code();
  if (written) fs::rename(temporary, path, error);
  if (written && !error) return;

  std::error_code ignored;
  fs::remove(temporary, ignored);
  fail_to("write", path, error);
}

}  // namespace hexane
