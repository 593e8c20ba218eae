#include "runtime/base/result_folders.h"

#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/names.h"
#include "runtime/base/npy.h"
#include "runtime/base/number.h"
#include "runtime/base/output.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kResultPrefix = "Result_";

bool is_result_folder(const fs::directory_entry& entry) {
  const std::string name = text_of(entry.path().filename());
  return entry.is_directory() && !entry.is_symlink() && name.starts_with(kResultPrefix) &&
         name == formatted("{}{}", kResultPrefix, whole_number<size_t>(name.substr(kResultPrefix.size())).value_or(0));
}

// An array that Hexane wrote, or the mask beside one.
bool is_result(const fs::directory_entry& entry) {
  const Path array = Path(entry.path()).replace_extension(".npy");
  return entry.is_regular_file() && !entry.is_symlink() &&
         (entry.path() == array || entry.path().extension() == ".png") && fs::is_regular_file(array) &&
         is_own_npy(array);
}

}  // namespace

ResultFolders::ResultFolders(Path root, std::span<const Path> inputs) : root_(std::move(root)) {
  std::ranges::for_each(inputs, record_input);
  std::error_code absent;
  for (const fs::directory_entry& folder : fs::directory_iterator(root_, absent)) {
    if (!is_result_folder(folder)) continue;
    const size_t before = earlier_.size();
    std::ranges::copy_if(fs::directory_iterator(folder), std::back_inserter(earlier_), is_result);
    if (earlier_.size() > before) earlier_.push_back(folder);
  }
  if (const auto input = std::ranges::find_if(earlier_, is_input); input != earlier_.end())
    fail(Code::kUsage, "the input {} would be replaced by the results; choose another folder with -o", text_of(*input));
}

Path ResultFolders::folder_of(size_t inference) const { return root_ / formatted("{}{}", kResultPrefix, inference); }

std::vector<std::string> ResultFolders::save(size_t inference, std::span<const std::string> names,
                                             std::span<const Tensor> tensors) {
  for (const Path& path : std::exchange(earlier_, {})) {
    if (!fs::is_directory(path) || fs::is_empty(path)) fs::remove(path);
  }
  const Path folder = folder_of(inference);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", text_of(folder), error.message());
  count_ = inference + 1;

  Names stems;
  for (const std::string& name : names) stems.reserve(name);  // a name that is safe keeps its own file
  std::vector<std::string> paths;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string stem = safe_file_name(names[i]);
    paths.push_back(text_of(folder / path_of(stem == names[i] ? stem : stems.unique(stem))));
    write_npy(path_of(paths.back() + ".npy"), tensors[i]);
  }
  return paths;
}

void ResultFolders::note_strangers() const {
  if (fs::exists(folder_of(count_)))
    log::note("{} is not from this run; it stays, since it has files that are not known to be Hexane's",
              text_of(folder_of(count_)));
}

}  // namespace hexane
