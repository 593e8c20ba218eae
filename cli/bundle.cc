#include "device/bundle.h"

#include "cli/commands.h"

namespace hexane::cli {

void bundle(const BundleArguments& arguments, bool json) {
  Json files = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, hash] :
       device::write_bundle(arguments.package, arguments.platform, arguments.folder, arguments.libraries)) {
    const uint64_t bytes = std::filesystem::file_size(arguments.folder / name);
    files.push_back({{"name", name}, {"bytes", bytes}, {"hash", formatted("{:016x}", hash)}});
    rows.push_back({format_bytes(bytes), (arguments.folder / name).string()});
  }
  if (json) return print_json({{"folder", arguments.folder.string()}, {"files", files}});
  print_table("><", rows);
}

}  // namespace hexane::cli
