#include "runtime/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "runtime/base/error.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, const Path& path, int error = errno) {
  fail("cannot {} {}: {}", action, path.string(), std::strerror(error));
}

}  // namespace

uint64_t hash(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

MappedFile::MappedFile(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail_to("read", path, error.value());
  if (!fs::is_regular_file(status)) fail("cannot read {}: it is not a regular file", path.string());
  size_ = fs::file_size(path);
  if (size_ == 0) return;

  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) fail_to("read", path);
  void* data = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fd, 0);
  const int map_error = errno;
  close(fd);
  if (data == MAP_FAILED) fail_to("map", path, map_error);
  data_.reset(static_cast<const uint8_t*>(data), [data, size = size_](const uint8_t*) { munmap(data, size); });
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "hexane-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail_to("create", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void check_writable(const Path& path) {
  if (fs::exists(path) && !fs::is_regular_file(path)) fail("cannot write {}: it is not a regular file", path.string());
  if (access((fs::absolute(path).parent_path() / "").c_str(), W_OK) != 0) fail_to("write", path);
}

void write_file(const Path& path, std::span<const Bytes> pieces) {
  check_writable(path);
  const Path temporary = path.parent_path() / formatted(".hexane-{:08x}.tmp", std::random_device()());
  std::FILE* file = std::fopen(temporary.c_str(), "wbx");
  if (file == nullptr) fail_to("write", path);

  bool written = true;
  for (const Bytes piece : pieces) {
    written = written && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  }
  written = written && std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  written = std::fclose(file) == 0 && written;
  if (written && std::rename(temporary.c_str(), path.c_str()) == 0) return;

  const int error = errno;
  std::remove(temporary.c_str());
  fail_to("write", path, error);
}

}  // namespace hexane
