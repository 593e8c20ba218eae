// native.h, for Windows. It calls only wide functions: the narrow ones use the app's code page, which may not be UTF-8.
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/native.h"

namespace hexane::native {
namespace {

constexpr DWORD kMaxCharacters = 32'768;  // of a path or a variable

std::wstring widen(std::string_view text) { return path_of(text).native(); }

// `fill` takes a buffer and its size, and leaves it alone on failure.
std::wstring wide_text(auto fill) {
  std::wstring text(kMaxCharacters, L'\0');
  fill(text.data(), kMaxCharacters - 1);
  return text.substr(0, text.find(L'\0'));
}

// In Windows' own words, which may not be English.
std::string describe_error(DWORD code) {
  const std::wstring words = wide_text([&](wchar_t* buffer, DWORD size) {
    FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0, buffer, size, nullptr);
  });
  return formatted("{} (Windows error {})", text_of(words.substr(0, words.find_last_not_of(L". \r\n") + 1)), code);
}

HANDLE open_shared(const Path& path) {
  return CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                     OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
}

std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }

void (*fatal_clean_up)() = nullptr;

BOOL WINAPI on_console_event(DWORD) {
  fatal_clean_up();
  return FALSE;
}

}  // namespace

std::shared_ptr<const uint8_t> map_file(const Path& path, size_t size, std::error_code& error) {
  HANDLE file = open_shared(path);
  const bool opened = file != INVALID_HANDLE_VALUE;
  HANDLE mapping = opened ? CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr) : nullptr;
  const void* data = mapping != nullptr ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size) : nullptr;
  if (data == nullptr) error = last_error();
  if (mapping != nullptr) CloseHandle(mapping);
  if (opened) CloseHandle(file);
  if (data == nullptr) return nullptr;
  return {static_cast<const uint8_t*>(data), UnmapViewOfFile};
}

SharedFile map_descriptor(int) { fail(Code::kUsage, "Windows has no dma-buf to import; allocate the buffer instead"); }

bool sync_for_cpu(int, bool, bool) { return false; }

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

std::FILE* open_file(const Path& path, uint64_t& size, std::error_code& error) {
  HANDLE file = open_shared(path);
  if (file == INVALID_HANDLE_VALUE) {
    error = last_error();
    return nullptr;
  }
  const int fd = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_RDONLY | _O_BINARY);
  std::FILE* const stream = fd >= 0 ? _fdopen(fd, "rb") : nullptr;
  if (stream == nullptr) error.assign(errno, std::generic_category());
  if (stream != nullptr) size = _filelengthi64(fd);
  return stream;
}

size_t read_at(std::FILE* file, uint64_t offset, std::span<uint8_t> bytes, std::error_code& error) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  if (!ReadFile(reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file))), bytes.data(),
                static_cast<DWORD>(std::min<size_t>(bytes.size(), 1 << 30)), &count, &place) &&
      GetLastError() != ERROR_HANDLE_EOF)
    error = last_error();
  return count;
}

// Older C runtimes have no "x" mode. A file has no mode here, and inherits its folder's access.
std::FILE* create_file(const Path& path, const Path&) {
  const int fd = _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT, _S_IREAD | _S_IWRITE);
  return fd >= 0 ? _fdopen(fd, "wb") : nullptr;
}

// It inherits the access of the user's own temporary folder.
bool create_private_folder(const Path& path) { return _wmkdir(path.c_str()) == 0; }

bool may_write_in(const Path& folder) { return _waccess(folder.c_str(), W_OK) == 0; }

bool write_to_disk(std::FILE* file) { return std::fflush(file) == 0 && _commit(_fileno(file)) == 0; }

void remove_tree(const Path& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

// Windows calls the handler on a thread of its own, so it interrupts none of ours.
void before_fatal_signal(void (*clean_up)()) {
  fatal_clean_up = clean_up;
  SetConsoleCtrlHandler(on_console_event, TRUE);
}

void without_signals(const std::function<void()>& body) { body(); }

void use_binary(std::FILE* stream) { _setmode(_fileno(stream), _O_BINARY); }

void use_utf8_console() {
  static const UINT before = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8))
    std::atexit([] { SetConsoleOutputCP(before); });  // the shell goes on using this console
}

std::optional<Path> cache_home() {
  if (const auto folder = environment("LOCALAPPDATA")) return path_of(*folder);
  return std::nullopt;
}

std::string library_name(std::string_view name) { return formatted("{}.dll", name); }

// The library's dependencies are looked for beside it. A bare name is never looked for in the working directory.
void* load_library(const Path& path) {
  const bool is_bare = !path.has_parent_path();
  HMODULE library = LoadLibraryExW((is_bare ? path : std::filesystem::absolute(path).make_preferred()).c_str(), nullptr,
                                   LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (is_bare ? 0 : LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR));
  if (library != nullptr) return library;
  const std::string reason = describe_error(GetLastError());
  fail("{}: {}", text_of(path), reason);
}

bool is_loaded(const Path& library) { return GetModuleHandleW(Path(library).make_preferred().c_str()) != nullptr; }

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

Path own_module() {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<const wchar_t*>(&own_module), &module);
  return wide_text([&](wchar_t* buffer, DWORD size) { GetModuleFileNameW(module, buffer, size); });
}

// The kernel spells the driver's path \SystemRoot\System32\..., System32\... or \??\C:\...
Path driver_folder(std::string_view service) {
  const std::wstring key = LR"(SYSTEM\CurrentControlSet\Services\)" + widen(service);
  std::wstring image = wide_text([&](wchar_t* buffer, DWORD size) {
    DWORD bytes = size * sizeof(wchar_t);
    RegGetValueW(HKEY_LOCAL_MACHINE, key.c_str(), L"ImagePath", RRF_RT_REG_SZ, nullptr, buffer, &bytes);
  });
  if (image.empty()) return {};
  for (const wchar_t* prefix : {LR"(\SystemRoot\)", LR"(\??\)"}) {
    if (_wcsnicmp(image.c_str(), prefix, wcslen(prefix)) == 0) image.erase(0, wcslen(prefix));
  }
  return (Path(wide_text(GetSystemWindowsDirectoryW)) / image).parent_path();
}

std::optional<std::string> variable(const char* name) {
  const std::wstring key = widen(name);
  if (GetEnvironmentVariableW(key.c_str(), nullptr, 0) == 0) return std::nullopt;
  return text_of(wide_text([&](wchar_t* buffer, DWORD size) { GetEnvironmentVariableW(key.c_str(), buffer, size); }));
}

// This changes both the process's environment and the C runtime's copy of it.
void set_variable(const char* name, const std::optional<std::string>& value) {
  _wputenv_s(widen(name).c_str(), widen(value.value_or("")).c_str());
}

std::tm local_time(std::time_t time) {
  std::tm local{};
  localtime_s(&local, &time);
  return local;
}

}  // namespace hexane::native
