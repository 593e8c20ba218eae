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

// Read-only. Null, with the reason in `error`, on failure.
std::shared_ptr<const uint8_t> map_file(const Path& path, size_t size, std::error_code& error);

// For read_at alone. Others may still write, rename and remove the file.
std::FILE* open_file(const Path& path, uint64_t& size, std::error_code& error);
// Returns how many bytes it read, which is none at the end.
size_t read_at(std::FILE* file, uint64_t offset, std::span<uint8_t> bytes, std::error_code& error);

// These four give the reason for a failure in errno. The first two refuse a path that exists. The file gets the mode
// of the one that it is to replace, if there is one, and its owner where that is allowed.
std::FILE* create_file(const Path& path, const Path& replaced);
bool create_private_folder(const Path& path);
bool may_write_in(const Path& folder);
bool write_to_disk(std::FILE* file);

// A file, or a folder and all that is in it, as far as it can. A signal's handler may call it.
void remove_tree(const Path& path);

// The signal then ends the process as it would have. Those that are ignored or have a handler are left alone.
void before_fatal_signal(void (*clean_up)());
// This thread hears of none until `body` is done.
void without_signals(const std::function<void()>& body);

// So that line ends are not translated.
void use_binary(std::FILE* stream);
// For a command, not for the library: the console is the whole process's.
void use_utf8_console();

// Where this user's programs keep what they can make again.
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

// An empty value is still a value.
std::optional<std::string> variable(const char* name);
// With no value, it is removed.
void set_variable(const char* name, const std::optional<std::string>& value);

std::tm local_time(std::time_t time);

}  // namespace hexane::native
