#include "device/payload.h"

#include <set>
#include <sstream>

#include "compiler/import/binary.h"
#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/engines/qnn/qairt.h"
#include "runtime/soc/architecture.h"

namespace hexane::device {
namespace {

namespace fs = std::filesystem;

// Android's libraries differ from Linux's only in not naming glibc's symbols.
bool suits(const std::string& platform, const Path& file) {
  using enum Binary::Machine;
  const MappedFile contents(file);
  const std::optional<Binary> binary = read_binary(contents.bytes());
  if (!binary) return false;
  if (binary->machine == kHexagon) return true;
  const bool uses_glibc = !binary->is_windows && contents.text().find("GLIBC_2") != std::string_view::npos;
  const std::string system = binary->is_windows ? "windows" : uses_glibc ? "linux" : "android";
  return platform == system + (binary->machine == kArm64 ? "-arm64" : binary->machine == kIntel64 ? "-x86_64" : "");
}

std::string how_to_get(const std::string& platform) {
  if (platform.starts_with("android"))
    return "unpack the AARs of onnxruntime-android and its QNN plugin into a folder, and set QNN_SDK_ROOT";
  return formatted(
      "`pip install --target DIR --no-deps --only-binary :all: --platform {} onnxruntime onnxruntime-qnn`",
      platform.starts_with("windows") ? "win_arm64" : "manylinux_2_28_aarch64 --platform manylinux_2_34_aarch64");
}

class LibraryFinder {
 public:
  LibraryFinder(std::string platform, std::vector<Path> folders) : platform_(std::move(platform)) {
    std::istringstream listed(environment("HEXANE_DEVICE_LIBRARIES").value_or(""));
    for (std::string folder; std::getline(listed, folder, ':');) {
      if (!folder.empty()) folders.emplace_back(folder);
    }
    if (const auto sdk = environment("QNN_SDK_ROOT")) folders.push_back(Path(*sdk) / "lib");
    for (const Path& folder : folders) {
      if (!fs::is_directory(folder)) fail("{} is not a folder of libraries", folder.string());
      const std::set<Path> sorted(
          fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied), {});
      for (const Path& file : sorted) files_.emplace_back(file, &folder - folders.data());
    }
    if (const auto own = find_installed("libonnxruntime.so")) files_.emplace_back(*own, -1);
  }

  std::string library(const std::string& stem) const {
    return platform_.starts_with("windows") ? stem + ".dll" : "lib" + stem + ".so";
  }

  // Returns which folder it came from. A wheel's file has its version after the name.
  int64_t add(const std::string& name, Payload& payload, std::optional<int64_t> only_from = {}) const {
    for (const auto& [file, folder] : files_) {
      const std::string own = file.filename().string();
      if ((own != name && !own.starts_with(name + ".")) || only_from.value_or(folder) != folder) continue;
      if (!fs::is_regular_file(file) || !suits(platform_, file)) continue;
      payload[name] = file;
      return folder;
    }
    fail(
        "the package needs {} for {}{}; {}, and name that folder in HEXANE_DEVICE_LIBRARIES, or for a bundle with "
        "--libraries",
        name, platform_, only_from ? ", from the same release as QNN's backend" : "", how_to_get(platform_));
  }

  // Windows loads no skel without its catalogue.
  void add_catalogue(const Path& skel, int arch, Payload& payload) const {
    const Path catalogue = skel.parent_path() / formatted("libqnnhtpv{}.cat", arch);
    if (platform_.starts_with("windows") && fs::exists(catalogue)) payload[catalogue.filename()] = catalogue;
  }

 private:
  std::string platform_;
  std::vector<std::pair<Path, int64_t>> files_;
};

bool has_program(std::span<const index::TargetT* const> targets, index::Program kind) {
  return std::ranges::any_of(targets, [&](const index::TargetT* target) {
    return std::ranges::any_of(target->plans, [&](const auto& plan) {
      return std::ranges::any_of(plan->partitions,
                                 [&](const auto& partition) { return partition->program.type == kind; });
    });
  });
}

// On Linux and Android, its symbols have the version. Another file is let through.
void check_onnxruntime(const Path& library) {
  const MappedFile file(library);
  constexpr std::string_view kMark = "VERS_";
  const size_t at = file.text().find(kMark);
  const std::string version =
      at != std::string_view::npos ? qnn::short_version(file.text().substr(at + kMark.size())) : "";
  if (!version.empty() && qnn::is_older(version, ort::oldest_version()))
    fail("{} is ONNX Runtime {}; Hexane needs {} or newer", library.string(), version, ort::oldest_version());
}

void check_qairt(const Path& backend, std::span<const index::TargetT* const> targets) {
  const std::string version = qnn::version_in(backend);
  for (const index::TargetT* target : targets) {
    if (version.empty() || !qnn::is_older(version, target->qairt_version)) continue;
    fail("the package was built with QAIRT {}, and {} is the older {}; get that release or a newer one",
         target->qairt_version, backend.string(), version);
  }
}

}  // namespace

bool may_need_libraries(const index::IndexT& index) {
  return std::ranges::any_of(index.targets, [](const auto& target) {
    const std::array<const index::TargetT*, 1> one{target.get()};
    return has_program(one, index::Program::QnnProgram) || has_program(one, index::Program::CpuProgram);
  });
}

bool is_library_file(std::string_view name) {
  return name == "libonnxruntime.so" || name == "libonnxruntime_providers_qnn.so" || name == "libQnnHtp.so" ||
         name == "libQnnSystem.so" ||
         (name.starts_with("libQnnHtpV") && (name.ends_with("Stub.so") || name.ends_with("Skel.so")));
}

Payload runtime_files(const std::string& platform) {
  const std::optional<Path> runner =
      find_installed(Path(platform) / (platform.starts_with("windows") ? "hexane-run.exe" : "hexane-run"));
  if (!runner) fail("Hexane has not been built for {0}; run `make {0}` in its source folder", platform);
  Payload payload;
  for (const Path& file : fs::directory_iterator(runner->parent_path())) {
    if (fs::is_regular_file(file)) payload[file.filename()] = file;
  }
  return payload;
}

Payload skel_files(int oldest) {
  Payload payload;
  for (const Architecture& architecture : architectures()) {
    if (architecture.version < std::min(oldest, architectures().back().version)) continue;
    const std::string name = skel_name(architecture.version);
    const std::optional<Path> skel = find_installed(name);
    if (!skel) fail("{} is not installed; install Hexane again, or set HEXANE_LIBRARY_DIR", name);
    payload[name] = *skel;
  }
  return payload;
}

// All of Qualcomm's libraries come from one folder, since those of two releases do not work together.
Payload library_files(const std::string& platform, std::span<const index::TargetT* const> targets,
                      std::span<const int> archs, std::vector<Path> folders) {
  Payload payload;
  const bool needs_qnn = has_program(targets, index::Program::QnnProgram);
  if (!needs_qnn && !has_program(targets, index::Program::CpuProgram)) return payload;
  const LibraryFinder finder(platform, std::move(folders));
  finder.add(finder.library("onnxruntime"), payload);
  check_onnxruntime(payload.at(finder.library("onnxruntime")));
  if (!needs_qnn) return payload;
  finder.add(finder.library("onnxruntime_providers_qnn"), payload);
  const int64_t release = finder.add(finder.library("QnnHtp"), payload);
  check_qairt(payload.at(finder.library("QnnHtp")), targets);
  finder.add(finder.library("QnnSystem"), payload, release);
  for (const int arch : archs) {
    const std::string skel = formatted("libQnnHtpV{}Skel.so", arch);
    finder.add(finder.library(formatted("QnnHtpV{}Stub", arch)), payload, release);
    finder.add(skel, payload, release);
    finder.add_catalogue(payload.at(skel), arch, payload);
  }
  return payload;
}

}  // namespace hexane::device
