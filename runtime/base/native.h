// All that differs between operating systems. native_posix.cc serves Linux and Android, and native_windows.cc Windows.
// Text is UTF-8 everywhere.
#pragma once

#include <cstdio>
#include <ctime>
#include <optional>
#include <string>

#include "runtime/base/file.h"

namespace hexane::native {

// Read-only. Null, with the reason in `error`, on failure.
std::shared_ptr<const uint8_t> map_file(const Path& path, size_t size, std::error_code& error);

// These four give the reason for a failure in errno. The first two refuse a path that exists.
std::FILE* create_file(const Path& path);
bool create_private_folder(const Path& path);
bool may_write_in(const Path& folder);
bool write_to_disk(std::FILE* file);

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
void* find_symbol(void* library, const char* name);

// The executable or shared library that holds this code, as the loader names it.
Path own_module();

// The folder of a kernel driver's libraries. It is empty where they are on the loader's own path.
Path driver_folder(std::string_view service);

// An empty value is still a value.
std::optional<std::string> variable(const char* name);
void set_variable(const char* name, const std::string& value);

std::tm local_time(std::time_t time);

}  // namespace hexane::native
