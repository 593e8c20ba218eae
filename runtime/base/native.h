// All that differs between operating systems. native_posix.cc serves Linux and Android, and native_windows.cc Windows.
// Text is UTF-8 everywhere.
#pragma once

#include <cstdio>
#include <ctime>
#include <functional>
#include <optional>
#include <string>

#include "runtime/base/file.h"

namespace hexane::native {

// Maps a file read-only. Null, with the reason in `error`, on failure.
std::shared_ptr<const uint8_t> map_file(const Path& path, size_t size, std::error_code& error);

// A file that is mapped whole, and shared with its other users. `memory` also owns the descriptor, a copy of the one
// that was given.
struct SharedFile {
  std::shared_ptr<uint8_t> memory;
  size_t size;
  int fd;
  bool is_writable;
};
SharedFile map_descriptor(int fd);
// Keeps the caches right, as the CPU starts or ends its use of a dma-buf. Returns false for any other file.
bool sync_for_cpu(int fd, bool writes, bool starts);

int process_id();

// Opens a file for read_at alone. Other processes may still write, rename and remove it.
std::FILE* open_file(const Path& path, uint64_t& size, std::error_code& error);
// Returns how many bytes it read, which is none at the end.
size_t read_at(std::FILE* file, uint64_t offset, std::span<uint8_t> bytes, std::error_code& error);

// These four give the reason for a failure in errno. The first two refuse a path that exists. The file gets the mode
// of the one that it is to replace, if there is one, and its owner where that is allowed.
std::FILE* create_file(const Path& path, const Path& replaced);
bool create_private_folder(const Path& path);
bool may_write_in(const Path& folder);
bool write_to_disk(std::FILE* file);

// Removes a file, or a folder and its contents, ignoring errors. It is async-signal-safe.
void remove_tree(const Path& path);

// Calls `clean_up` before a signal ends the process. Signals that are ignored or already handled are left alone.
void before_fatal_signal(void (*clean_up)());
// Blocks all signals on this thread while `body` runs.
void without_signals(const std::function<void()>& body);

// Turns off the translation of line ends.
void use_binary(std::FILE* stream);
// For a command, not for the library: the console is the whole process's.
void use_utf8_console();

// The user's cache folder, such as ~/.cache.
std::optional<Path> cache_home();

// "libname.so" or "name.dll"
std::string library_name(std::string_view name);

// Fails with the loader's reason.
void* load_library(const Path& path);
bool is_loaded(const Path& library);
void* find_symbol(void* library, const char* name);

// The executable or shared library that holds this code, as the loader names it.
Path own_module();

// The folder of a kernel driver's libraries. It is empty where they are on the loader's own path.
Path driver_folder(std::string_view service);

// Reads an environment variable. None only if it is unset, not if it is empty.
std::optional<std::string> variable(const char* name);
// With no value, the variable is removed.
void set_variable(const char* name, const std::optional<std::string>& value);

std::tm local_time(std::time_t time);

}  // namespace hexane::native
