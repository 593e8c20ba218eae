#include "runtime/base/output.h"

#include <mutex>
#include <optional>
#include <set>

#include "runtime/base/error.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

// By their canonical paths. Another hard link to one may be replaced, since a rename leaves the file itself alone.
std::optional<std::set<Path>> tracked_inputs;
std::mutex tracked_inputs_mutex;

// An empty file, as mktemp makes, has nothing to lose.
bool is_of_kind(const Path& path, const FileKind& kind) {
  const std::string start = OpenFile(path).start(kind.signature.size());
  return start.empty() || start == kind.signature ||
         (!kind.extension.empty() && lowercase(text_of(link_target(path).extension())) == kind.extension);
}

}  // namespace

void track_inputs() {
  const std::lock_guard lock(tracked_inputs_mutex);
  tracked_inputs.emplace();
}

void record_input(const Path& path) {
  const std::lock_guard lock(tracked_inputs_mutex);
  std::error_code absent;
  if (tracked_inputs && fs::exists(path, absent)) tracked_inputs->insert(fs::canonical(path, absent));
}

bool is_input(const Path& path) {
  const std::lock_guard lock(tracked_inputs_mutex);
  return tracked_inputs && fs::exists(path) && tracked_inputs->contains(fs::canonical(path));
}

void check_output(const Path& path, const FileKind& kind) {
  check_writable(path);
  if (is_input(path))
    fail(Code::kUsage, "the output would replace {}, which is one of the inputs; choose another name", text_of(path));
  if (fs::exists(path) && !is_of_kind(path, kind)) {
    fail(Code::kUsage, "the output would replace {}, which is not {}; choose another name, or remove it", text_of(path),
         kind.name);
  }
}

void write_output(const Path& path, const FileKind& kind, std::span<const Bytes> pieces) {
  check_output(path, kind);
  write_file(path, pieces);
}

}  // namespace hexane
