#include "runtime/base/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "runtime/base/error.h"

namespace hexane {

// The loader knows an executable only by its argv[0].
Path own_binary() {
  Dl_info info;
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_binary), &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  std::error_code ignored;
  return std::filesystem::canonical(*module->l_name == '\0' ? "/proc/self/exe" : module->l_name, ignored);
}

Library::Library(const Path& path) : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}", dlerror());
}

void* Library::address_of(const char* name) const { return dlsym(handle_, name); }

void* Library::required_address_of(const char* name) const {
  void* address = address_of(name);
  if (address == nullptr) fail("{} has no function {}; it may be too old", path_.string(), name);
  return address;
}

std::optional<Path> find_installed(const Path& name) {
  const Path home = own_binary().parent_path();
  const Path chosen = environment("HEXANE_LIBRARY_DIR").value_or("");
  for (const Path& folder : {chosen, home / "lib/hexane", home.parent_path() / "lib/hexane", home}) {
    if (!folder.empty() && std::filesystem::exists(folder / name)) return std::filesystem::absolute(folder / name);
  }
  return std::nullopt;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace hexane
