#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/native.h"

namespace hexane::native {

std::shared_ptr<const uint8_t> map_file(const Path& path, size_t size, std::error_code& error) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* data = fd >= 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
  if (data == MAP_FAILED) error.assign(errno, std::generic_category());
  if (fd >= 0) close(fd);
  if (data == MAP_FAILED) return nullptr;
  return {static_cast<const uint8_t*>(data), [=](const uint8_t*) { munmap(data, size); }};
}

std::FILE* create_file(const Path& path) { return std::fopen(path.c_str(), "wbx"); }

bool create_private_folder(const Path& path) { return mkdir(path.c_str(), S_IRWXU) == 0; }

// With the slash, a file is not taken for a folder.
bool may_write_in(const Path& folder) { return access((folder / "").c_str(), W_OK) == 0; }

bool write_to_disk(std::FILE* file) { return std::fflush(file) == 0 && fsync(fileno(file)) == 0; }

void use_binary(std::FILE*) {}

void use_utf8_console() {}

std::optional<Path> cache_home() {
  if (const auto chosen = environment("XDG_CACHE_HOME")) return *chosen;
#ifdef __ANDROID__
  return environment("TMPDIR");  // an app has no home, and the shell's is read-only
#else
  if (const auto home = environment("HOME")) return Path(*home) / ".cache";
  return std::nullopt;
#endif
}

std::string library_name(std::string_view name) { return formatted("lib{}.so", name); }

void* load_library(const Path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

// The loader knows an executable only by its argv[0].
Path own_module() {
  Dl_info own{};
  Dl_info executable{};
  dladdr(reinterpret_cast<void*>(&own_module), &own);
  dladdr(reinterpret_cast<void*>(getauxval(AT_PHDR)), &executable);
  return own.dli_fbase == executable.dli_fbase ? "/proc/self/exe" : own.dli_fname;
}

Path driver_folder(std::string_view) { return {}; }

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

std::tm local_time(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return local;
}

}  // namespace hexane::native
