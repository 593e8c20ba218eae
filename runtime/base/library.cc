#include "runtime/base/library.h"

#include "runtime/base/error.h"
#include "runtime/base/native.h"

namespace hexane {

Path own_binary() {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(native::own_module(), ignored);
}

Library::Library(const Path& path) : path_(path), handle_(native::load_library(path)) {}

void* Library::address_of(const char* name, bool is_required) const {
  void* address = native::find_symbol(handle_, name);
  if (address == nullptr && is_required) fail("{} has no function {}; it may be too old", text_of(path_), name);
  return address;
}

std::optional<Path> find_installed(const Path& name) {
  const Path home = own_binary().parent_path();
  const Path chosen = path_of(environment("HEXANE_LIBRARY_DIR").value_or(""));
  std::error_code forbidden;  // to an Android app, most folders are
  for (const Path& folder : {chosen, home / "lib/hexane", home.parent_path() / "lib/hexane", home}) {
    if (!folder.empty() && std::filesystem::exists(folder / name, forbidden))
      return std::filesystem::absolute(folder / name);
  }
  return std::nullopt;
}

std::optional<std::string> environment(const char* name) {
  const std::optional<std::string> value = native::variable(name);
  return value == "" ? std::nullopt : value;
}

}  // namespace hexane
