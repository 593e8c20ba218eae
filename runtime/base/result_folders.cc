#include "runtime/base/result_folders.h"

#include <map>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/names.h"
#include "runtime/base/npy.h"
#include "runtime/base/output.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

// A PNG file's signature and IHDR chunk. After them, ours name their software, as the format provides for.
constexpr size_t kPngHeaderBytes = 33;
constexpr std::string_view kOwnPngChunk{"\0\0\0\x0ftEXtSoftware\0Hexane\x42\xfd\xd5\x3d", 27};

std::string folder_name(size_t inference) { return formatted("Result_{}", inference); }

// The Result_<n> folders, by number. A link is the user's, and is left out.
std::map<size_t, Path> result_folders_in(const Path& root) {
  std::map<size_t, Path> folders;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, absent)) {
    const std::string name = text_of(entry.path().filename());
    const size_t number = whole_number<size_t>(name.substr(name.find('_') + 1)).value_or(0);
    if (name == folder_name(number) && entry.is_directory() && !entry.is_symlink()) folders[number] = entry;
  }
  return folders;
}

bool is_result(const fs::directory_entry& entry) {
  if (!entry.is_regular_file() || entry.is_symlink()) return false;
  if (entry.path().extension() == ".npy") return is_own_npy(entry);
  return entry.path().extension() == ".png" &&
         OpenFile(entry).start(kPngHeaderBytes + kOwnPngChunk.size()).ends_with(kOwnPngChunk);
}

// Hexane chose this name, so the user has not agreed to replace a link's target.
void refuse_link(const Path& path) {
  if (fs::is_symlink(path))
    fail(Code::kUsage, "the results would replace what {} leads to; choose another folder with {}", text_of(path),
         option_text("output"));
}

}  // namespace

ResultFolders::ResultFolders(Path root, std::span<const Path> inputs) : root_(std::move(root)) {
  std::ranges::for_each(inputs, record_input);
  for (const auto& [number, folder] : result_folders_in(root_))
    std::ranges::copy_if(fs::directory_iterator(folder), std::back_inserter(earlier_), is_result);
  if (const auto input = std::ranges::find_if(earlier_, is_input); input != earlier_.end())
    fail(Code::kUsage, "the input {} would be replaced by the results; choose another folder with {}", text_of(*input),
         option_text("output"));
}

std::vector<std::string> ResultFolders::save(std::span<const std::string> names, std::span<const Tensor> tensors) {
  const Path folder = root_ / folder_name(count_++);
  refuse_link(folder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", text_of(folder), error.message());

  Names stems;
  for (const std::string& name : names) stems.reserve(name);  // a name that is safe keeps its own file
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    const std::string stem = safe_file_name(name);
    paths.push_back(text_of(folder / path_of(stem == name ? stem : stems.unique(stem))));
    const Path file = path_of(paths.back() + ".npy");
    refuse_link(file);
    check_output(file, kNpyFile);
  }
  for (const Path& file : std::exchange(earlier_, {})) fs::remove(file);
  for (size_t i = 0; i < names.size(); ++i) write_npy(path_of(paths[i] + ".npy"), tensors[i]);
  return paths;
}

void ResultFolders::save_picture(const std::string& stem, Bytes png) {
  const Path file = path_of(stem + ".png");
  refuse_link(file);
  write_output(file, {"a PNG image", "\x89PNG"},
               std::array{png.first(kPngHeaderBytes), bytes_of(kOwnPngChunk), png.subspan(kPngHeaderBytes)});
}

void ResultFolders::finish() const {
  std::vector<Path> left;
  for (const auto& [number, folder] : result_folders_in(root_)) {
    std::error_code has_files;
    if (number >= count_ && !fs::remove(folder, has_files)) left.push_back(folder);
  }
  if (!left.empty()) {
    log::note("keeping {} that this run did not write, such as {}, for files that are not known to be Hexane's",
              plural(left.size(), "folder"), text_of(left.front()));
  }
}

}  // namespace hexane
